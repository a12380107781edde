"""Seconds for each command from start to exit, and for each public function once it is loaded.

    SRAP_MODELS=DIR python benchmarks/commands.py PORTRAITS --generator FILE

PORTRAITS is a folder of a few small portraits. The large photos are the first of them at 12
megapixels, with a sensor's noise, so the face fills the frame as in a selfie.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

LARGE = (3024, 4032)
COMMANDS = """\
--help
models
protect small.jpg -o a
protect small.jpg -o a
protect large.jpg -o b
protect large.heic -o c
protect portraits -o d
protect portraits -o e --generator {generator}
protect large.jpg -o f --generator {generator}
verify small.jpg a/small.jpg
verify large.jpg b/large.jpg
verify portraits d
evaluate portraits -o g --folder d
evaluate portraits -o g --folder d
analyze small.jpg -o h --vae-weight 0
train portraits -o i.safetensors --objective identity --steps 10
bench"""


def make_photos(portraits, folder):
    first = min(shutil.copytree(portraits, folder / "portraits").iterdir())
    (image := Image.open(first).convert("RGB")).save(folder / "small.jpg", quality=92)
    noise = np.random.default_rng(0).normal(0, 2.5, (*LARGE[::-1], 1))
    large = Image.fromarray((ImageOps.fit(image, LARGE) + noise).clip(0, 255).astype(np.uint8))
    pillow_heif.register_heif_opener()
    large.save(folder / "large.heic", quality=55, enc_params={"preset": "ultrafast"})
    large.getexif()[274] = 6  # a phone stores an upright photo on its side
    large.rotate(90, expand=True).save(folder / "large.jpg", quality=92, exif=large.getexif())


def show(name, function, repeat=1):
    print(f"{min(timeit.repeat(function, number=1, repeat=repeat)):9.4f}  {name}", flush=True)


def commands(folder, generator):
    def run(words):
        command = [Path(sys.executable).with_name("srap"), *words]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode < 2 and "Traceback" not in done.stderr, done.stderr

    show("python -c 'import torch'", lambda: subprocess.run([sys.executable, "-c", "import torch"]))
    for line in COMMANDS.splitlines():
        words = [word.format(generator=generator) for word in shlex.split(line)]
        show(f"srap {line}", lambda words=words: run(words))


def functions(folder):
    import torch

    import srap
    import srap_ext

    show("Protector()", srap.Protector, 2)
    protector = srap.Protector()
    for name in ("small.jpg", "large.jpg", "large.heic"):
        show(f"protect({name})", lambda name=name: protector.protect(folder / name))
    for side in (8, 512):
        x = torch.rand(3, side, side)
        show(f"refine_step, {side} px of noise", lambda x=x: srap_ext.refine_step(x, x, x), 9)
        show(f"truncate_rank, {side} px of noise", lambda x=x: srap_ext.truncate_rank(x, 50), 9)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("portraits", type=Path)
    parser.add_argument("--generator", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        make_photos(args.portraits, Path(scratch))
        commands(Path(scratch), args.generator.resolve())
        functions(Path(scratch))


if __name__ == "__main__":
    main()
