"""A stand-in for gs://: whole objects by name, with no folders, renames or appends."""

import io
import threading

import fsspec
from etils import epath


class Bucket(fsspec.AbstractFileSystem):
    protocol, cachable = ("gs", "gcs"), False

    def __init__(self, **_):
        super().__init__()
        self.objects, self.clock, self.guard = {}, 0, threading.Lock()
        self.before_write = lambda name: None

    def ls(self, path, detail=True, **_):
        path, found = self._strip_protocol(path), {}
        for name, (content, time) in list(self.objects.items()):
            if name == path or name.startswith(path + "/"):
                child = "/".join(name.split("/")[: path.count("/") + 2])
                kind = (
                    {"type": "file", "size": len(content), "mtime": time}
                    if child == name
                    else {"type": "directory", "size": 0}
                )
                found[child] = {"name": child, **kind}
        if not found:
            raise FileNotFoundError(path)
        return list(found.values() if detail else found)

    def _open(self, path, mode="rb", **_):
        if mode == "rb":
            if path not in self.objects:
                raise FileNotFoundError(path)
            return io.BytesIO(self.objects[path][0])
        assert mode == "wb"
        self.before_write(path)
        (file := io.BytesIO()).close = lambda: self.put_bytes(path, file.getvalue())
        return file

    def put_bytes(self, name, content):
        with self.guard:
            self.clock += 1
            self.objects[name] = content, self.clock

    def _rm(self, path):
        if self.objects.pop(self._strip_protocol(path), None) is None:
            raise FileNotFoundError(path)


def install(monkeypatch):
    """Nothing can then reach the real service, since epath gets every file system from here."""
    bucket = Bucket()
    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: False)  # whose answer it may have kept
    monkeypatch.setattr(type(epath.backend.fsspec_backend), "_get_filesystem", lambda self, name: bucket)
    assert epath.Path("gs://lab")._backend is epath.backend.fsspec_backend
    return bucket
