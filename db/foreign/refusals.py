"""Says what a location is, if it is whole and no checkpoint, lest it be called damaged."""

import re
import shlex
from collections.abc import Iterable

from blobnet.base.errors import Error, NotADBError
from blobnet.db.foreign import table
from blobnet.db.foreign.specimen import Specimen
from blobnet.db.foreign.table import Format

# What a db may be left with when the files that mark it are lost.
_LEFT_OF_A_DB = re.compile(r"\d{6,}\.(log|sst|dbtmp)|LOG(\.old)?|\.nfs\w+|\.DS_Store")
_NAMED_AS_A_FOLDER_DB = re.compile(r".*\.(lmdb|leveldb|shards)")
_NAMED_AS_A_FILE_DB = re.compile(r"[^.]*|.*\.(minidb|db)")
_WEB_FILES = (".html", ".htm", ".xml", ".svg", ".json")


def refusal(location: str, format: Format, member: str | None = None) -> Error:
    subject = "it" if member is None else f"its {member}"
    advice = format.advice.format(shlex.quote(location))
    kind = NotADBError if format is table.TEXT else Error
    return kind(f"Cannot load {location}: {subject} is {format.what}. {advice}")


def refuse_stand_ins(specimen: Specimen, members: Iterable[str] = ()) -> None:
    """Raise if a file, or one of these in a folder, only stands for one that was not fetched."""
    for member in (None, *members):
        each = specimen if member is None else specimen.member(member)
        for format in table.STAND_INS:
            if format.matches(each) and not each.starts_with_a_blob:
                raise refusal(specimen.location, format, member) from None


def refuse(specimen: Specimen) -> None:
    """Raise unless this is, or could be what is left of, a checkpoint of ours or of Caffe2's."""
    if specimen.may_be_a_cut_db and not specimen.records:
        return
    files = [] if specimen.records else specimen.members
    files = [name for name in files if "/" not in name]
    # DVC's stubs stay beside the files that it has fetched.
    refuse_stand_ins(
        specimen, (name.removesuffix(".dvc") for name in files if not name.endswith(_WEB_FILES))
    )
    if format := table.by_content(specimen):
        raise refusal(specimen.location, format) from None
    if specimen.is_file:
        _refuse_unknown_file(specimen)
    elif not _NAMED_AS_A_FOLDER_DB.fullmatch(specimen.name):
        _refuse_unknown_folder(specimen)


def _refuse_unknown_file(file: Specimen) -> None:
    if file.starts_with_a_blob or _NAMED_AS_A_FILE_DB.fullmatch(file.name):
        return
    if file.has_traces_of_a_db:
        return
    if format := table.by_name(file):
        raise refusal(file.location, format) from None
    raise NotADBError(
        f"Cannot load {file.location}: it is no db, nor of any format that blobnet knows. "
        "Load it with the program that wrote it, and pass the arrays to blobnet.save."
    ) from None


def _refuse_unknown_folder(folder: Specimen) -> None:
    others = [name for name in folder.members if not _LEFT_OF_A_DB.fullmatch(name)]
    if others:
        raise NotADBError(
            f"Cannot load {folder.location}: the folder is no db, and holds other files, such as "
            f"{others[0]!r}. Name one of them; or, if they are a run's steps, give their pattern "
            "to blobnet.Checkpointer."
        ) from None
