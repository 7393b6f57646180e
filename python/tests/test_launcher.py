"""The native launcher with no GPU: the host's memory stands for the card's, and a recorder for
the stub. KILN_TEST_BUNDLE names the manifest of kernels.mlir."""

import ctypes
import itertools
import json
import os
import re
import unittest
import weakref
from ctypes import CFUNCTYPE, POINTER, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode

from kiln_torch import Entry, KilnError, launcher

STREAM, REASON = 0x5EED, ctypes.create_string_buffer(b"the stub's reason")
MANIFEST = json.loads(Path(os.environ["KILN_TEST_BUNDLE"]).read_text())


def address(function):
    return ctypes.cast(function, c_void_p).value


@CFUNCTYPE(c_int32, c_int32, POINTER(c_void_p))
def give_handle(device, handle):
    handle[0] = STREAM
    return 0


@CFUNCTYPE(c_int32, c_void_p)
def delete_handle(handle):
    return 0


@CFUNCTYPE(c_void_p)
def get_last_error():
    return ctypes.addressof(REASON)


ON_HOST = {
    b"aoti_torch_device_type_cuda": launcher.find_in_pytorch(b"aoti_torch_device_type_cpu"),
    b"aoti_torch_create_cuda_guard": address(give_handle),
    b"aoti_torch_delete_cuda_guard": address(delete_handle),
    b"aoti_torch_get_current_cuda_stream": address(give_handle),
}


def setUpModule():
    find = launcher.Finder(lambda name: ON_HOST.get(name) or launcher.find_in_pytorch(name))
    launcher.get_library().kilnTorchConnect(find)


def tearDownModule():
    launcher.get_library().kilnTorchConnect(launcher.Finder(launcher.find_in_pytorch))


class Recorder:
    made = []  # noqa: RUF012  (the launcher keeps their callbacks)

    def __init__(self, name):
        fields = next(entry for entry in MANIFEST["entries"] if entry["name"] == name)
        self.status, self.workspace_per_row, self.options = 0, 0, launcher.Launch()

        @CFUNCTYPE(c_int, POINTER(launcher.Launch), POINTER(c_void_p), POINTER(c_int64))
        def call(launch, pointers, sizes):
            self.launch = launcher.Launch.from_buffer_copy(launch[0])
            self.pointers = pointers[: len(fields["arguments"] + fields["results"])]
            self.sizes = sizes[: len(fields["sizes"])]
            return self.status

        workspace_size = CFUNCTYPE(c_size_t, c_int64)(lambda m: m * self.workspace_per_row)
        self.stub = call, workspace_size, get_last_error
        self.operators = torch.library.Library(f"recorder{len(self.made)}", "FRAGMENT")
        self.entry = Entry(fields, [address(f) for f in self.stub], self.options, self.operators)
        self.made.append(self)


def make(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def describe(results):
    tensors = results if isinstance(results, tuple) else [results]
    return [(tensor.dtype, tensor.shape, tensor.stride()) for tensor in tensors]


class Calls(unittest.TestCase):
    def test_the_stub_gets_pointers_sizes_and_options(self):
        stub, x, w = Recorder("norm"), make(5, 512)[:, 256:], make(256, dtype=torch.float32)
        stub.options.flags, stub.options.max_sms, stub.workspace_per_row = 1, 7, 100
        y = stub.entry(x, w)
        self.assertEqual(stub.pointers, [x.data_ptr(), w.data_ptr(), y.data_ptr()])
        self.assertEqual(stub.sizes, [5, 512, 256])
        launch = stub.launch
        self.assertEqual((launch.stream, launch.flags, launch.max_sms), (STREAM, 1, 7))
        self.assertEqual((launch.workspace_size, bool(launch.workspace)), (500, True))

        self.assertIs(stub.entry(x, w, out=[x]), x)
        self.assertEqual((stub.pointers[2], stub.sizes), (x.data_ptr(), [5, 512, 512]))
        stub.entry(x[:1], w)
        self.assertEqual(stub.sizes, [1, 256, 256])

    def test_no_tensor_is_kept(self):
        stub = Recorder("groups")
        for stub.status in (0, 1):
            tensors = [make(3, 256)]
            try:
                tensors += stub.entry.op(*tensors)
            except RuntimeError as error:
                self.assertEqual((stub.status, str(error)), (1, "the stub's reason"))
            references = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
            del tensors
            self.assertEqual([reference() for reference in references], [None] * len(references))

    def test_it_agrees_with_the_rules_for_tracing(self):
        """Each buffer in turn takes many forms, right and wrong."""
        verdicts = set()
        for name, m in itertools.product(["norm", "groups", "columns"], [0, 1, 5, 130]):
            entry = Recorder(name).entry
            buffers = entry.arguments + entry.results
            right = [(b.shape_at(m), b.strides_at(m), b.dtype) for b in buffers]
            for index, (shape, strides, dtype) in enumerate(right):
                variants = [(shape, strides, torch.float16), ((1, *shape), (1, *strides), dtype)]
                variants += [(shape, strides[::-1], dtype), ((), (), dtype)]
                for axis, change in itertools.product(range(len(shape)), [-1, 0, 1, 8]):
                    longer, wider = list(shape), list(strides)
                    longer[axis] = max(0, shape[axis] + change)
                    wider[axis] = max(0, strides[axis] + change)
                    variants += [(longer, strides, dtype), (shape, wider, dtype)]
                for variant in variants:
                    forms = [*right[:index], variant, *right[index + 1 :]]
                    forms = (
                        forms if index >= len(entry.arguments) else forms[: len(entry.arguments)]
                    )
                    with FakeTensorMode():
                        traced = self.try_call(entry, forms, "cuda")
                    self.assertEqual(self.try_call(entry, forms, "cpu"), traced, (name, forms))
                    verdicts.add(type(traced))
        self.assertEqual(verdicts, {str, list})

    def try_call(self, entry, forms, device):
        """The results' forms, or else the buffer that is blamed."""
        tensors = [torch.empty_strided(s, t, dtype=d, device=device) for s, t, d in forms]
        try:
            if len(tensors) == len(entry.arguments):
                return describe(entry.op(*tensors))
            entry._op_into(*tensors)
            return []
        except RuntimeError as error:
            return re.search(r"(argument|result) '\w+'", str(error)).group()

    def test_a_failed_allocation_gives_pytorchs_own_error(self):
        stub, x, w = Recorder("norm"), make(1, 256), make(256, dtype=torch.float32)
        stub.workspace_per_row, stub.entry._check_forms = 2**60, lambda tensors: (1, x.device)
        with self.assertRaises(RuntimeError) as own:
            torch.empty(2**60, dtype=torch.uint8)
        with self.assertRaises(RuntimeError) as ours:
            stub.entry(x, w)
        self.assertIs(type(ours.exception), type(own.exception))
        self.assertEqual(
            str(ours.exception), f"norm: the workspace cannot be allocated: {own.exception}"
        )

    def test_the_stubs_refusal_is_passed_on(self):
        stub = Recorder("groups")
        stub.status, stub.entry._check_forms = 1, lambda tensors: (1, "cpu")
        with self.assertRaisesRegex(KilnError, "^the stub's reason$"):
            stub.entry(make(1, 256))


if __name__ == "__main__":
    unittest.main()
