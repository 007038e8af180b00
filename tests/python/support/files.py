"""Making and reading GGUF files with the gguf package, and checking how programs fail."""

import resource
import subprocess

import gguf
import numpy as np
import pytest


def write_gguf(path, tensors, fill=lambda writer: None, architecture="llama", **options):
    """A tensor is an array, or a pair of bytes and their type."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    fill(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_keys(path):
    fields = gguf.GGUFReader(path).fields
    return {key: (field.types, field.contents()) for key, field in fields.items() if not key.startswith("GGUF.")}


def read_tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def rewrite(source, path, keys=None, tensors=None):
    """Copies a GGUF file of floats with some keys and tensors changed. None removes one."""
    reader = gguf.GGUFReader(source)
    values = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    values |= keys or {}
    writer = gguf.GGUFWriter(path, values.pop("general.architecture"))
    for key, value in values.items():
        if value is not None and value != []:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in ({tensor.name: tensor.data for tensor in reader.tensors} | (tensors or {})).items():
        if tensor is not None:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def split(path):
    """Writes a llama's model.gguf in parts beside it."""
    reader = gguf.GGUFReader(path)
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=8)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=field.types[-1])
    for tensor in reversed(reader.tensors):  # The table is not in the first part.
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(path.parent.glob("model-0*.gguf"))


def stored(path):
    """Each tensor's type, shape and bytes."""
    return {name: (t.tensor_type, list(t.shape), t.data.tobytes()) for name, t in read_tensors(path).items()}


def values_of(tensor):
    return np.asarray(gguf.dequantize(tensor.data, tensor.tensor_type))


def assert_refused(done, *words):
    """The program failed in order, with one line that has all the words."""
    message = done.stderr.decode()
    assert done.returncode == 1 and message.count("\n") == 1, (done.returncode, message)
    assert all(str(word) in message for word in words), message


def limit_file_size(size_bytes):
    """A `preexec_fn` under which writing past that size fails, as on a disk that has just filled up."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))


def run_on_small_disk(folder, size, *command, env=None):
    """Runs a command while `folder` is a private disk of that size. Its stdout ends with the files left there."""
    script = f'mount -t tmpfs -o size={size} disk "$0" || exit 99; "$@"; status=$?; find "$0" -type f; exit $status'
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, folder, *command], capture_output=True, env=env)
    if done.returncode == 99 or done.stderr.startswith(b"unshare:"):
        pytest.skip("this system allows no private mounts")
    return done
