"""Compiles the kernels for the card at hand, with NVRTC."""

from cuda.bindings import nvrtc

from cnnctl.backends.cuda.arguments import HEADER, KERNELS
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.extras import install_line


def compile_kernels(architecture: int) -> bytes:
    """Return an image that the driver can load. `architecture` is 90 for compute capability 9.0."""
    known = known_architectures()
    usable = [each for each in known if each <= architecture]
    if not usable:
        raise InputError(
            f"the card has compute capability {architecture / 10}, but cuda needs "
            f"{min(known) / 10} or more; use --backend native",
            place="--backend",
        )
    if architecture in known:
        return _compile(f"sm_{architecture}", "CUBIN")
    # A card newer than NVRTC gets PTX, which its driver translates.
    return _compile(f"compute_{max(usable)}", "PTX")


def known_architectures() -> list[int]:
    try:
        return list(nvrtc.nvrtcGetSupportedArchs()[1])
    except RuntimeError as error:
        raise InputError(
            f"NVIDIA's compiler library NVRTC is missing; run {install_line('cuda')}",
            place="--backend",
        ) from error


def _compile(target: str, product: str) -> bytes:
    source = (KERNELS / "all.cu").read_bytes()
    _, program = nvrtc.nvrtcCreateProgram(source, b"all.cu", 1, [HEADER.encode()], [b"fields.h"])
    options = ["--std=c++17", f"--gpu-architecture={target}", f"--include-path={KERNELS}"]
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        if status:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode()
            raise RunError(f"NVRTC could not compile the kernels ({status.name}): {log}")
        return _fetch(program, product)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: object, product: str) -> bytes:
    _, size = getattr(nvrtc, f"nvrtcGet{product}Size")(program)
    content = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{product}")(program, content)
    return bytes(content)
