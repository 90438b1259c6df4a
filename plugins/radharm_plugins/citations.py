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
    "Götz and Maier-Hein 2020": "Götz M, Maier-Hein KH. Optimal Statistical Incorporation of Independent "
    "Feature Stability Information into Radiomics Studies. 2020."
}
IBSI = {
    "Zwanenburg et al. 2020": "Zwanenburg A, Vallières M, Abdalah MA, et al. The Image Biomarker "
    "Standardization Initiative: Standardized Quantitative Radiomics for High-Throughput Image-based "
    "Phenotyping. Radiology 2020;295(2):328-338. doi:10.1148/radiol.2020191145"
}
LRM = {
    "Hodneland et al. 2024": "Hodneland E, Andersen E, Wagner-Larsen KS, et al. Impact of MRI radiomic "
    "feature normalization for prognostic modelling in uterine endometrial and cervical cancers. "
    "Sci Rep 2024. doi:10.1038/s41598-024-66659-w"
}
MIRP = {
    "Zwanenburg and Löck 2024": "Zwanenburg A, Löck S. MIRP: A Python package for standardised radiomics. "
    "J Open Source Softw 2024;9(99):6413. doi:10.21105/joss.06413"
}
N4ITK = {
    "Tustison et al. 2010": "Tustison NJ, Avants BB, Cook PA, et al. N4ITK: improved N3 bias correction. "
    "IEEE Trans Med Imaging 2010;29(6):1310-1320. doi:10.1109/TMI.2010.2046908"
}
NYUL = {
    "Nyúl et al. 2000": "Nyúl LG, Udupa JK, Zhang X. New variants of a method of MRI scale standardization. "
    "IEEE Trans Med Imaging 2000;19(2):143-150. doi:10.1109/42.836373"
}
PYRADIOMICS = {
    "van Griethuysen et al. 2017": "van Griethuysen JJM, Fedorov A, Parmar C, et al. Computational Radiomics "
    "System to Decode the Radiographic Phenotype. Cancer Res 2017;77(21):e104-e107. "
    "doi:10.1158/0008-5472.CAN-17-0339"
}
SVD = {
    "Ligero et al. 2021": "Ligero M, Jordi-Ollero O, Bernatowicz K, et al. Minimizing acquisition-related "
    "radiomics variability by image resampling and batch effect correction to allow for large-scale data "
    "analysis. Eur Radiol 2021;31:1460-1470. doi:10.1007/s00330-020-07174-0"
}
