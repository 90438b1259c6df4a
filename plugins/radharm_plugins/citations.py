"""The works that the built-in plugins cite in a report: each full reference, by its name in the text."""

COMBAT = {
    "Johnson et al. 2007": "Johnson WE, Li C, Rabinovic A. Adjusting batch effects in microarray expression "
    "data using empirical Bayes methods. Biostatistics 2007;8(1):118-127. doi:10.1093/biostatistics/kxj037"
}
COVBAT = {
    "Chen et al. 2022": "Chen AA, Beer JC, Tustison NJ, Cook PA, Shinohara RT, Shou H. Mitigating site "
    "effects in covariance for machine learning in neuroimaging data. Hum Brain Mapp 2022;43(4):1179-1195. "
    "doi:10.1002/hbm.25688"
}
DAFIT = {
    "DAFIT": "Optimal Statistical Incorporation of Independent Feature Stability Information into Radiomics "
    "Studies (DAFIT)."
}
EXPOSURE = {
    "Zhovannik et al. 2019": "Zhovannik I, et al. Learning from scanners: Bias reduction and feature "
    "correction in radiomics. 2019."
}
IBSI = {
    "Zwanenburg et al.": "Zwanenburg A, et al. Image Biomarker Standardisation Initiative: reference manual. "
    "arXiv:1612.07003"
}
LRM = {
    "Hodneland et al. 2024": "Hodneland E, et al. Impact of MRI radiomic feature normalization for "
    "prognostic modelling in uterine endometrial and cervical cancers. 2024."
}
MIRP = {
    "Zwanenburg and Löck 2024": "Zwanenburg A, Löck S. MIRP: A Python package for standardised radiomics. "
    "J Open Source Softw 2024;9:6413. doi:10.21105/joss.06413"
}
N4ITK = {
    "Tustison and Gee": "Tustison N, Gee J. N4ITK: Nick's N3 ITK Implementation For MRI Bias Field "
    "Correction. The Insight Journal. doi:10.54294/jculxw"
}
PYRADIOMICS = {
    "van Griethuysen et al. 2017": "van Griethuysen JJM, Fedorov A, Parmar C, et al. Computational Radiomics "
    "System to Decode the Radiographic Phenotype. Cancer Res 2017;77(21):e104-e107. "
    "doi:10.1158/0008-5472.CAN-17-0339"
}
SVD = {
    "Ligero et al. 2021": "Ligero M, et al. Minimizing acquisition-related radiomics variability by image "
    "resampling and batch effect correction. 2021."
}
