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
