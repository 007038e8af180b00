"""gpu_bundle.py FOLDER: gathers all that tests/cuda/check-gpu needs on a machine with a GPU and nothing else."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
from gpu_cases import ADAPTED, ARCHITECTURES, DRAFTERS, SPLITS, TOWERS, write_case
from harness import BUILD, ROOT, cria, download, run
from safetensors.numpy import load_file, save_file
from tiny_drafters import TARGETS

MAX_BYTES = 64 << 20
PROGRAMS = [
    "cria",
    "tests/test_operators",
    "tests/test_attention",
    "tests/gpu_checks",
    "tests/gpu_agreement",
    "tests/fill_model",
    "tests/time_tiles",
]
GPU_PARTS = ["tests/cuda/real/gpu_ceilings", "tests/cuda/real/libcria-cuda.so"]
REAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # No real model that generates would fit.
# The C library cannot be separated from the machine's loader, and the driver needs the machine's own C++ library.
THE_MACHINES_OWN = re.compile(r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so")


def copy_programs(bundle, gpu_parts):
    (bundle / "lib").mkdir()
    for name in [*PROGRAMS, *gpu_parts]:
        run("strip", BUILD / name, "-o", bundle / Path(name).name)
    listed = run("ldd", *(BUILD / name for name in PROGRAMS)).stdout.decode()
    for library in set(re.findall(r"=> (/\S+)", listed)):
        if not THE_MACHINES_OWN.search(library):
            shutil.copy(library, bundle / "lib")
    shutil.copy(ROOT / "tests/cuda/check-gpu", bundle)


def coarsened(tensor):
    """Random floats do not compress, but those with BF16's few digits do."""
    return (tensor.view(np.uint32) & 0xFFFF0000).view(np.float32) if tensor.dtype == np.float32 else tensor


def write_cases(bundle, cases):
    lines = []
    for name, settings in cases:
        needs_deep_llama = name in DRAFTERS and name not in TARGETS
        folder = bundle / "models" / ("deep" if needs_deep_llama else "plain")
        folder.mkdir(parents=True, exist_ok=True)
        lines.append(" ".join(write_case(name, folder, settings)).replace(f"{bundle}/", "") + "\n")
    (bundle / "cases.txt").write_text("".join(lines))
    for file in bundle.rglob("*.safetensors"):
        save_file({name: coarsened(tensor) for name, tensor in load_file(file).items()}, file)


def write_real_model(bundle):
    cria("convert", download(REAL_MODEL), bundle / "models/real.gguf", "--quant", "Q8_0")


def write_header(bundle, name, shape):
    header = bundle / f"models/{name}.header"
    run(sys.executable, ROOT / "bench/synth_model.py", shape, "Q4_K_M", header, "--header-only")


def main():
    bundle = Path(sys.argv[1]).resolve()
    bundle.mkdir()
    copy_programs(bundle, GPU_PARTS)
    tables = [ARCHITECTURES, {name: {} for name in DRAFTERS}, SPLITS, TOWERS, ADAPTED]
    write_cases(bundle, [case for table in tables for case in table.items()])
    write_real_model(bundle)
    write_header(bundle, "large", "llama-8b")
    write_header(bundle, "medium", "llama-1b")
    archive = bundle.with_suffix(".tar.zst")
    # The programs repeat one library, and the models many of their tensors, so the window is long.
    run("tar", "--use-compress-program=zstd -9 --long=27", "-cf", archive, "-C", bundle.parent, bundle.name)
    print(f"{archive}: {archive.stat().st_size / 2**20:.1f} MiB")
    assert archive.stat().st_size < MAX_BYTES, "the bundle is too large"


if __name__ == "__main__":
    main()
