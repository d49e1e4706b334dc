"""Keeps the processes that a client starts, such as wandb-core, from outliving a worker on Windows."""

import ctypes
import sys

from exporters.support.log import logger

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows. Only its flags are of use here."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", ctypes.c_uint32), ("rest", ctypes.c_byte * 124))


def end_with_this_process() -> None:
    """Joins a job that only this process holds, so Windows ends all in it however this process ends."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        this_process = ctypes.c_void_p(kernel.GetCurrentProcess())
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
        is_set = kernel.SetInformationJobObject(
            job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        )
        if not (is_set and kernel.AssignProcessToJobObject(job, this_process)):
            logger.debug("a client's own processes may be left running: %s", ctypes.WinError(ctypes.get_last_error()))
