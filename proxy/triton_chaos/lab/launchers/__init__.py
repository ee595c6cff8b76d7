"""The ways to start a Triton, one file each."""

from triton_chaos.core.errors import InputError
from triton_chaos.lab import releases
from triton_chaos.lab.launch import Launcher
from triton_chaos.lab.launchers.binary import BinaryLauncher
from triton_chaos.lab.launchers.command import CommandLauncher
from triton_chaos.lab.launchers.front_end import FrontEndLauncher
from triton_chaos.lab.launchers.wheel import WheelLauncher
from triton_chaos.lab.spec import ServerSpec


def launcher_for(spec: ServerSpec) -> Launcher:
    if spec.binary and spec.command:
        raise InputError("give either a Triton binary or a launch command, not both")
    if spec.stop_command and not spec.command:
        raise InputError("a stop command needs a launch command")
    if spec.command is not None:
        return CommandLauncher(spec)
    if spec.binary:
        return BinaryLauncher(spec)
    release = releases.lookup(spec.release or "")
    return FrontEndLauncher(spec) if release and release.core != release.number else WheelLauncher(spec)
