"""Run by `benchmarks.pet` in a peer's own environment: `python pet_peers.py PEER IMAGES RTSTRUCT ROI`.

It prints the best time, the number of features and the highest SUV as JSON.
"""

import json
import logging
import sys
import time
import warnings

REPEATS, SECONDS = 3, 5


def with_z_rad(images: str, structure_set: str, roi: str) -> dict:
    from zrad.image import Image
    from zrad.preprocessing import IntensityMaskBuilder, Resegmenter, RoiCropper, RoiData, TextureDiscretizer
    from zrad.radiomics import Radiomics

    image = Image.from_dicom(images, "PET")
    data = RoiData(image=image, morphological_mask=Image.from_dicom_mask(structure_set, roi, image))
    for step in (
        IntensityMaskBuilder(),
        Resegmenter(intensity_range=(0, float("inf"))),
        RoiCropper(padding=3),
        TextureDiscretizer(bin_size=0.25),
    ):
        data = step.apply(data)
    families = ["intensity_statistics", "glcm", "glrlm", "glszm", "ngtdm", "ngldm"]
    return Radiomics().extract_features(data, families=families)


def with_mirp(images: str, structure_set: str, roi: str) -> dict:
    import mirp

    (table,) = mirp.extract_features(
        image=images,
        mask=structure_set,
        roi_name=roi,
        base_feature_families=["statistics", "glcm", "glrlm", "glszm", "ngtdm", "ngldm"],
        base_discretisation_method="fixed_bin_size",
        base_discretisation_bin_width=0.25,
        crop_around_roi=True,
        crop_distance=10.0,
    )
    return table.filter(regex="^(?!sample_name|image_)").iloc[0].to_dict()


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("ignore")
    extract = {"z-rad": with_z_rad, "MIRP": with_mirp}[sys.argv[1]]
    features = extract(*sys.argv[2:])
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < SECONDS:
        started = time.process_time()
        extract(*sys.argv[2:])
        times.append(time.process_time() - started)
    print(
        json.dumps({"seconds": min(times), "features": len(features), "maximum": float(features["stat_max"])})
    )


if __name__ == "__main__":
    main()
