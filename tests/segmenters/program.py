"""A small real segmenter: `program.py IMAGE MASK [MODE] [PID_FILE]`. It needs only Python to misbehave."""

import os
import subprocess
import sys
import time
from pathlib import Path

image_path, mask_path, mode, *rest = [*sys.argv[1:], "labels"]
if mode == "fail":
    sys.exit(f"no weights for {image_path}")
if mode == "crash":
    os.kill(os.getpid(), 9)
if mode == "hang":
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
    Path(rest[0] + ".new").write_text(f"{os.getpid()} {child.pid} {image_path}")
    Path(rest[0] + ".new").rename(rest[0])
    time.sleep(60)
if mode != "nothing":
    import SimpleITK as sitk

    if mode == "nnunet":
        (file,) = Path(image_path).glob("*_0000.nii.gz")
        Path(mask_path).mkdir(exist_ok=True)
        Path(mask_path, "dataset.json").write_text(
            '{"labels": {"background": 0, "both": [2, 5], "fat": 3, "bone": 5}}'
        )
        image_path, mask_path = file, Path(mask_path, file.name.replace("_0000", ""))
    image = sitk.ReadImage(image_path)
    labels = (image > 600) * 5 + (image < -500) * 2
    if mode == "grid":
        labels = labels[::2, ::2, :]
    if mode == "folder":
        Path(mask_path).mkdir()
        for name, label in {"bone": 5, "air": 2, "spleen": 9}.items():
            sitk.WriteImage(labels == label, f"{mask_path}/{name}.nii.gz")
    else:
        sitk.WriteImage(labels, mask_path)
    if mode == "named":
        import nibabel

        mask = nibabel.load(mask_path)
        table = b'<LabelTable><Label Key="5"><![CDATA[bone]]></Label></LabelTable>'
        mask.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, table))
        nibabel.save(mask, mask_path)
