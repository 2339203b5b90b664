"""A stand-in for NVIDIA's driver library, under the real cuda.core. Run it in a process of its own.

It has two cards, runs their kernels as `host_card` does, and refuses what a driver would: work
in the wrong context, freed memory, and more shared memory than a kernel has opted in to.
"""

import ctypes
import itertools
import threading
import traceback
from ctypes import c_int, c_uint64, c_void_p

from host_card import RUBBISH, HostCard, Memory

from jaxtd.kernel.back.cuda import card
from jaxtd.kernel.back.cuda.ptx import ptx

SOURCE = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **found) { *found = resolve(name); return 0; }
int cuDriverGetVersion(int *version) { *version = 12090; return 0; }
"""
FIRST_CONTEXT, POOL = 0x100, 0x900
# By their numbers in cuda.h: processors, compute capability, shared memory and memory pools.
ATTRIBUTES = {16: 1, 75: 9, 76: 0, 81: 228 * 1024, 115: 1}
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
ERRORS = {
    1: ctypes.create_string_buffer(b"CUDA_ERROR_INVALID_VALUE"),
    700: ctypes.create_string_buffer(b"CUDA_ERROR_ILLEGAL_ADDRESS"),
}


def put(type_, address, value):
    type_.from_address(address).value = value


def low(register):
    return register & 0xFFFFFFFF


class Driver:
    """A method is a function of the driver, given its registers. The others just succeed."""

    def __init__(self, library):
        self.contexts, self.streams, self.memory, self.kernels, self.limits = {}, {}, {}, {}, {}
        self.modules, self.launched_on, self.status_of = {}, set(), {}
        self.host, self.handles, self.callbacks = HostCard(), itertools.count(0x10000, 16), []
        resolve = self.callback(c_void_p, [ctypes.c_char_p], self.resolve)
        c_void_p.in_dll(ctypes.CDLL(library), "resolve").value = resolve
        card.ptx = self.remember_module

    def remember_module(self, text, architecture):
        code = ptx(text, architecture)
        self.modules[code] = text
        return code

    def callback(self, result, parameters, function):
        self.callbacks.append(ctypes.CFUNCTYPE(result, *parameters)(function))
        return ctypes.cast(self.callbacks[-1], c_void_p).value

    def resolve(self, name):
        def function(*registers):
            try:
                getattr(self, name.decode(), lambda *_: None)(*registers)
            except Exception:
                traceback.print_exc()
                return 1
            return self.status_of.get(name.decode(), 0)

        return self.callback(c_int, [c_uint64] * 6, function)

    def context(self):
        return self.contexts.get(threading.get_native_id(), 0)

    def new(self, table, address, value):
        handle = next(self.handles)
        table[handle] = value
        put(c_uint64, address, handle)

    def cuDriverGetVersion(self, out, *_):
        put(c_int, out, 12090)

    def cuGetErrorName(self, status, out, *_):
        put(c_void_p, out, ctypes.addressof(ERRORS[low(status)]))

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, out, *_):
        put(c_int, out, 2)

    def cuDeviceGetName(self, out, *_):
        ctypes.memmove(out, b"Mock card\0", 10)

    def cuDeviceGetAttribute(self, out, attribute, *_):
        put(c_int, out, ATTRIBUTES.get(low(attribute), 0))

    def cuDevicePrimaryCtxRetain(self, out, device, *_):
        put(c_uint64, out, FIRST_CONTEXT + low(device))

    def cuCtxSetCurrent(self, context, *_):
        self.contexts[threading.get_native_id()] = context

    def cuCtxGetCurrent(self, out, *_):
        put(c_uint64, out, self.context())

    def cuCtxGetStreamPriorityRange(self, least, greatest, *_):
        put(c_int, least, 0)
        put(c_int, greatest, -5)

    def cuStreamCreateWithPriority(self, out, *_):
        self.new(self.streams, out, self.context())

    def cuStreamIsCapturing(self, stream, out, *_):
        put(c_int, out, 0)

    def cuMemGetInfo(self, free, *_):
        put(c_uint64, free, 2**33)

    def cuDeviceGetMemPool(self, out, *_):
        put(c_uint64, out, POOL)

    def cuMemAllocFromPoolAsync(self, out, size, *_):
        memory = Memory(size, RUBBISH)
        self.memory[memory.handle] = memory
        put(c_uint64, out, memory.handle)

    def cuMemFreeAsync(self, address, *_):
        self.memory.pop(address).check()

    def cuMemsetD8Async(self, address, value, size, *_):
        self.memory[address].bytes[:size] = value & 0xFF

    def holds(self, place, size):
        return any(0 <= place - k <= x.bytes.size - size for k, x in list(self.memory.items()))

    def cuMemcpyHtoDAsync(self, target, origin, size, stream, *_):
        assert self.streams[stream] == self.context() and self.holds(target, size)
        ctypes.memmove(target, origin, size)

    def cuMemcpyDtoHAsync(self, target, origin, size, stream, *_):
        assert self.streams[stream] == self.context() and self.holds(origin, size)
        ctypes.memmove(target, origin, size)

    def cuLibraryLoadData(self, out, code, *_):
        text = self.modules[ctypes.string_at(code).decode()]
        self.new(self.kernels, out, self.host.load(text, 0))

    def cuLibraryGetKernel(self, out, library, *_):
        put(c_uint64, out, library)

    def cuKernelSetAttribute(self, attribute, value, kernel, device, *_):
        assert low(attribute) == MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.limits[kernel, FIRST_CONTEXT + low(device)] = low(value)

    def cuLaunchKernelEx(self, config, kernel, parameters, *_):
        blocks, *shape, block_bytes = (ctypes.c_uint * 7).from_address(config)
        assert shape == [1, 1, 32, 1, 1]
        assert self.streams[c_uint64.from_address(config + 32).value] == self.context()
        assert block_bytes <= self.limits.get((kernel, self.context()), 48 * 1024)
        places = (c_uint64 * self.kernels[kernel][1]).from_address(parameters)
        arguments = [c_uint64.from_address(place).value for place in places]
        assert all(address in self.memory for address in arguments[:-2])
        self.launched_on.add(self.context() - FIRST_CONTEXT)
        self.host.stream().launch(self.kernels[kernel], blocks, block_bytes, arguments)
