"""Counts the instructions that C exports execute for one RGB565 frame, and checks the count that `export` states.

Usage: count_instructions.py [CASE ...] [--dimsight BINARY]
Each model is trained for one epoch on synthetic images. The exit status is 1 if a stated count is over 10% off.
Needs Debian's gcc-arm-none-eabi, libnewlib-dev, qemu-system-arm, gcc-riscv64-unknown-elf and qemu-system-misc.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
LINKER_SCRIPT = BENCHMARK_DIRECTORY.parent / "crates/dimsight/src/export/tests/board.ld"
MAX_RELATIVE_ERROR = 0.1
IMAGES_PER_CLASS = 12
QEMU_OPTIONS = "-icount shift=0 -display none -monitor none"


@dataclass(frozen=True)
class Case:
    size: tuple[int, int]
    mode: str
    training_flags: str
    class_count: int = 2
    has_depth: bool = False
    # The size of the measured frame if it is not `size`, and whether `export --size` gets it.
    frame_size: tuple[int, int] | None = None
    is_size_fixed: bool = False


CASES = {
    "micro": Case((32, 32), "RGB", "--net micro", 10),
    "micro-320x240": Case((32, 32), "RGB", "--net micro", 10, frame_size=(320, 240)),
    "micro-320x240-size": Case((32, 32), "RGB", "--net micro", 10, frame_size=(320, 240), is_size_fixed=True),
    "mobilenet": Case((96, 96), "RGB", "--backbone mobilenetv3_small_100.lamb_in1k --flash 256K --ram 96K"),
    "tiny": Case((96, 96), "L", "--net tiny --gradient 3", has_depth=True),
    "tiny-gray": Case((96, 96), "L", "--net tiny --gradient 3"),
    "odd-widths": Case((37, 29), "RGB", "--net conv:11:3,relu,conv:23:3:2,relu,conv:31:3,relu,globalavg"),
    "five-by-five": Case((50, 42), "L", "--net conv:9:5:2,relu,conv:18:5,relu,maxpool:2,conv:25:5:2,relu,globalmax"),
    "two-channels": Case(
        (40, 30), "L", "--net conv:14:3,relu,skip,conv:21:3:2,norm,add,relu,maxpool:3:2,dense:33,relu", has_depth=True
    ),
}


def write_dataset(directory: Path, case: Case) -> None:
    rng = np.random.default_rng(0)
    for label in range(case.class_count):
        (directory / str(label)).mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize(case.size)
            image.convert(case.mode).save(directory / f"{label}/{index}.png")
            if case.has_depth:
                depth = np.asarray(image.rotate(180).getchannel(0), np.uint16) * 20 + 500
                Image.fromarray(depth).save(directory / f"{label}/{index}.depth.png")


def run_command(directory: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Splits each string at its spaces, and passes each path as one argument."""
    words = [word for item in arguments for word in (item.split() if isinstance(item, str) else [str(item)])]
    process = subprocess.run(words, cwd=directory, capture_output=True, text=True, timeout=3600)
    if process.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{process.stderr}")
    return process


def count_instructions(directory: Path, case: Case, processor: str, optimization: str) -> int:
    width, height = case.frame_size or case.size
    defines = f"-DFRAME_WIDTH={width} -DFRAME_HEIGHT={height} {'-DHAS_DEPTH' * case.has_depth}"
    sources = [optimization, defines, "-I. -nostdlib -o harness model.c", BENCHMARK_DIRECTORY / "count_instructions.c"]
    if processor == "cortex-m4":
        run_command(directory, "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -e run_benchmark -T", LINKER_SCRIPT, *sources)
        emulator = "qemu-system-arm -M mps2-an386 -serial none -semihosting -kernel harness"
    else:
        compiler = "riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 -ffreestanding -mno-relax"
        run_command(directory, compiler, "-e start -Wl,-Ttext=0x80000000", *sources, "-lgcc")
        emulator = "qemu-system-riscv32 -M virt -bios none -serial stdio -device loader,file=harness,cpu-num=0"
    process = run_command(directory, emulator, QEMU_OPTIONS)
    return int(process.stdout + process.stderr)


def measure_case(dimsight: Path, name: str, directory: Path) -> bool:
    """Prints a table row, and returns whether the stated count is accurate."""
    case = CASES[name]
    write_dataset(directory / "data", case)
    run_command(directory, dimsight, "train data --epochs 1 -o model.safetensors", case.training_flags)
    mac_count = json.loads(run_command(directory, dimsight, "info model.safetensors --json").stdout)["multiply_adds"]
    size_flag = "--size {}x{}".format(*case.frame_size) if case.frame_size and case.is_size_fixed else ""
    export = "export model.safetensors --to c --data data --force --json -o model.c"
    stated = json.loads(run_command(directory, dimsight, export, size_flag).stdout)
    builds = [("cortex-m4", "-O2"), ("cortex-m4", "-Os"), ("rv32imac", "-O2")]
    counts = [count_instructions(directory, case, *build) for build in builds]
    # The stated count is for frames of the export's own size.
    is_stated = case.frame_size is None or case.is_size_fixed
    cells = [name, f"{mac_count:,}", f"{stated['instructions']:,}" if is_stated else ""]
    cells += [f"{count:,} ({count / mac_count:.2f})" for count in counts]
    print("|", " | ".join([*cells, f"{stated['flash_bytes']:,}", f"{stated['ram_bytes']:,}"]), "|", flush=True)
    return not is_stated or all(abs(stated["instructions"] / count - 1) <= MAX_RELATIVE_ERROR for count in counts[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--dimsight", type=Path, default=BENCHMARK_DIRECTORY.parent / "target/release/dimsight")
    arguments = parser.parse_args()
    if unknown_cases := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown_cases))}")
    print("| Case | Multiply-adds | Stated | Cortex-M4 `-O2` | Cortex-M4 `-Os` | RV32IMAC `-O2` | Flash | RAM |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    inaccurate_cases = []
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            if not measure_case(arguments.dimsight.resolve(), name, Path(directory)):
                inaccurate_cases.append(name)
    if inaccurate_cases:
        sys.exit(f"the stated count is over {MAX_RELATIVE_ERROR:.0%} off for: {', '.join(inaccurate_cases)}")


if __name__ == "__main__":
    main()
