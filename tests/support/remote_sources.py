"""A stand-in for the Hub, and what any remote copy of the example must give."""

from urllib.parse import unquote, urlparse

from helpers import EXAMPLE, command, strict_results
from loopback import Loopback


class Hub(Loopback):
    """A stand-in for the Hugging Face Hub, with one model: owner/tiny-gpt2."""

    def __init__(self, folder):
        self.folder = folder
        super().__init__()

    def answer(self, request):
        path = unquote(urlparse(request.path).path)
        if path == "/api/models/owner/tiny-gpt2":
            return 200, {"id": "owner/tiny-gpt2"}
        if "/tree/main" in path:
            return 200, list(map(self.describe, (self.folder / path.partition("/tree/main")[2].strip("/")).iterdir()))
        if (file := self.folder / path.partition("/resolve/main/")[2]).is_file():
            first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
            return 206, file.read_bytes()[first : last + 1]
        return 404, {}, {"X-Error-Code": "EntryNotFound"}

    def describe(self, path):
        name, kind = path.relative_to(self.folder).as_posix(), "directory" if path.is_dir() else "file"
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": "0" * 40}


def assert_exports_the_example(source, tensorboard, env=None):
    done = command("export", source, "--json", *tensorboard.arguments, env=env)
    assert [(each["run"], each["status"]) for each in strict_results(done.stdout)] == [("tiny-gpt2", "created")]
    assert tensorboard.only_run().params["learning_rate"] == 0.005
    assert [each.status for each in tensorboard.verify(EXAMPLE)] == ["verified"]
