"""Paths on S3 and other fsspec storage. It needs the `cluster` extra, so `files.path_of` imports it on demand."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

from fsspec import AbstractFileSystem
from upath.extensions import ProxyUPath

from upreel.errors import Refused, UpreelError

S3 = ("s3", "s3a")
OBJECT_STORES = (*S3, "gs", "gcs", "az", "abfs", "abfss")  # where an upload appears only once it is complete
MAX_PARTS, SMALLEST_PART = 10_000, 50 << 20  # of an upload to S3; the first is S3's own limit
UPLOAD_MEMORY = 500 << 20  # for the parts that are sent at once
BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
SET_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class RemotePath(ProxyUPath):
    """Acts like a `Path`. Unlike fsspec, it never reads `[`, `*` or `?` in its own name as a pattern, and never
    takes a failure to reach the storage for a missing file.
    """

    def check_access(self) -> None:
        """Refuse, with the cause and the fix, a bucket that cannot be used at all."""
        if self.protocol in S3:
            _check_bucket(self.fs, self.path.partition("/")[0])

    def _kind(self) -> str | None:
        self.check_access()
        try:
            return self.fs.info(self.path)["type"]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            raise Refused(f"access to {self} is denied: check the credentials, and what they are allowed") from None
        except OSError as error:
            raise Refused(f"cannot use {self}: {error.strerror or error}") from None

    def exists(self, **_: Any) -> bool:
        return self._kind() is not None

    def is_file(self, **_: Any) -> bool:
        return self._kind() == "file"

    def is_dir(self, **_: Any) -> bool:
        return self._kind() == "directory"

    def mkdir(self, *arguments: Any, **keywords: Any) -> None:
        self.check_access()  # or a misspelt bucket would be created
        super().mkdir(*arguments, **keywords)

    def open(self, *arguments: Any, **keywords: Any) -> Any:
        self.check_access()
        return super().open(*arguments, **keywords)

    def write_bytes(self, data: bytes) -> int:
        self.check_access()
        return super().write_bytes(data)

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        depth = len(PurePosixPath(pattern).parts)
        return (self / str(name) for name in self._below(depth) if len(name.parts) == depth and name.match(pattern))

    def rglob(self, pattern: str, **_: Any) -> Iterator[Self]:
        return (self / str(name) for name in self._below() if name.match(pattern))

    def _below(self, depth: int | None = None) -> list[PurePosixPath]:
        """The relative names of the files and folders in this folder, down to a depth."""
        self.check_access()
        prefix = self.path.rstrip("/") + "/"
        names = self.fs.find(self.path, maxdepth=depth, withdirs=True)
        return [PurePosixPath(name[len(prefix) :]) for name in names if name.startswith(prefix) and name != prefix]

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists():
            self._remove_file(self.path)
        elif not missing_ok:
            raise FileNotFoundError(str(self))

    def _remove_file(self, name: str) -> None:
        try:
            self.fs.rm_file(name)
        except NotImplementedError:  # such a file system has its own `rm`, in place of the one that expands patterns
            self.fs.rm(name)

    def remove_tree(self) -> None:
        for name, entry in sorted(self.fs.find(self.path, withdirs=True, detail=True).items(), reverse=True):
            if entry["type"] != "directory":
                self._remove_file(name)
            elif not self.is_object_store:
                with suppress(OSError):  # some file systems drop a folder with its last file
                    self.fs.rmdir(name)

    @property
    def is_object_store(self) -> bool:
        return self.protocol in OBJECT_STORES

    def upload(self, local: Path) -> None:
        options = {}
        if self.protocol in S3:
            part = max(SMALLEST_PART, -(-local.stat().st_size // MAX_PARTS))
            options = {"chunksize": part, "max_concurrency": min(max(UPLOAD_MEMORY // part, 1), 10)}
        self.check_access()
        try:
            self.fs.put_file(str(local), self.path, **options)
        except Exception as error:  # each file system has errors of its own
            raise UpreelError(f"the upload to {self} failed ({error}): run the same command again") from error

    def move_to(self, target: Self) -> None:
        if type(self.fs).mv is not AbstractFileSystem.mv:  # a true rename
            self.fs.mv(self.path, target.path)
        else:
            self.fs.cp_file(self.path, target.path)
            self._remove_file(self.path)


@cache
def _check_bucket(fs: Any, bucket: str) -> None:
    """Asks for a listing because, unlike the reply to a HEAD request, its error says what is wrong."""
    from botocore import exceptions

    try:
        fs.call_s3("list_objects_v2", Bucket=bucket, MaxKeys=1)
        return
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        reason = f"there are no credentials; {SET_CREDENTIALS}, or FSSPEC_S3_ANON=true for a public bucket"
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        reason = f"the server cannot be reached ({error}); check AWS_ENDPOINT_URL and the network"
    except (exceptions.BotoCoreError, ValueError) as error:
        reason = f"{' '.join(str(error).split())}; check the bucket's name and the AWS settings"
    except FileNotFoundError:
        reason = "the bucket does not exist; create it, or correct its name"
    except OSError as error:
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
        if code not in BAD_CREDENTIALS:  # credentials may be allowed some objects, and not a listing of them all
            return
        reason = f"the credentials were rejected ({code}); {SET_CREDENTIALS}"
    fs.clear_instance_cache()  # so that a later attempt reads the settings again
    raise Refused(f"cannot use s3://{bucket}: {reason}")
