"""`torch.save` writes a pickle, which can run code. This format exists only to refuse it."""

import posixpath
import shlex
from typing import Any

from tokmill.base.errors import UsageError
from tokmill.inputs.cutting.dumps import Dump, Tensor
from tokmill.inputs.files import InputFile

_CONVERSION = (
    "import sys, torch, safetensors.torch as s; "
    'd = torch.load(sys.argv[1], "cpu", weights_only=True); '
    'd = d if isinstance(d, dict) else {"logits": d}; '
    "s.save_file({k: v.contiguous().clone() for k, v in d.items() if torch.is_tensor(v)}, "
    "sys.argv[2])"
)


class Pt(Dump):
    name = "pt"
    extensions = ("pt", "pth")
    is_refused = True
    is_primary = False  # so that it can stay in a folder, beside its conversion

    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        target = f"{posixpath.splitext(file.location)[0]}.safetensors"
        raise UsageError(
            f"{file.location}: is a pickle of torch's, which is not read because it can run code. "
            f"Convert it: {shlex.join(['python', '-c', _CONVERSION, file.location, target])}"
        )
