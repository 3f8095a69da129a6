"""Which addresses are one dataset: a folder with its partitions and files, or a Kafka topic.

Links keep the address that their source gave. It is resolved when they are read, so the order in
which the spellings arrived does not matter.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from pipeline.lineage.walk import walk

_SAME_SCHEME = {"s3a": "s3", "s3n": "s3", "abfs": "abfss", "wasb": "abfss", "wasbs": "abfss"}
_PATH = re.compile(r"(s3[an]?|gs|dbfs|file|hdfs|adl|r2|abfss?|wasbs?)://", re.IGNORECASE)
_DAY = r"(?:19|20)\d\d[-/]?(?:0[1-9]|1[0-2])(?:[-/]?[0-3]\d(?:[-/T_]?\d\d[\d:.Z-]*)?)?"
_PARTITION = re.compile(rf"/(?:[^/=]+(?:=|%3D)[^/]*|{_DAY})(?:/[^/]*\.[a-z]\w*)?$")
_FILE = re.compile(r"/(?:_delta_log(?:/.*)?|_SUCCESS|part-[\d*][^/]*|[*{\[][^/]*)$")
_HAS_EXTENSION = re.compile(r"\.[a-z]\w*/$")
_LISTENER = re.compile(r"(?:kafka|(?:sasl_)?(?:ssl|plaintext))://", re.IGNORECASE)
# A namespace that had no scheme is followed by `://`.
_TOPIC = re.compile(r"([^/]+)/([\w.-]+)")
_BARE_TOPIC = re.compile(r"([^/]+:\d+)(?:://|/)([\w.-]+)")


def folder_of(path: str) -> str:
    """One spelling for a path. It ends in a slash, so that `pay/` is no prefix of `payroll/`."""
    scheme, _, rest = path.partition("://")
    scheme = _SAME_SCHEME.get(scheme.lower(), scheme.lower())
    host, _, key = ("/" + rest.lstrip("/") if scheme == "dbfs" else rest).partition("/")
    host = host.lower().replace(".blob.core.", ".dfs.core.")
    return f"{scheme}://{host}/{key}".rstrip("/") + "/"


def bucket_of(name: str) -> str:
    """The root of a path, or "" for any other name. No spelling bears on one in another bucket."""
    return "/".join(folder_of(name).split("/", 3)[:3]) if _PATH.match(name) else ""


def dataset_folder(path: str) -> str:
    """As `folder_of`, without the partitions, part files and globs at the end."""
    scheme, _, rest = folder_of(path)[:-1].partition("://")
    while found := _FILE.search(rest) or _PARTITION.search(rest):
        rest = rest[: found.start()]
    return f"{scheme}://{rest}/"


def folders_above(folder: str) -> Iterator[str]:
    """Outermost first."""
    end = folder.find("://") + 2
    while 0 < (end := folder.find("/", end + 1)) < len(folder) - 1:
        yield folder[: end + 1]


def folders_within(folder: str, in_order: Sequence[str], most: int | None = None) -> Sequence[str]:
    """Of some sorted folders, this one and those beneath it, or the first few."""
    # `0` is the character after the slash.
    first, end = bisect_left(in_order, folder), bisect_left(in_order, folder[:-1] + "0")
    return in_order[first : end if most is None else min(end, first + most)]


class Spellings:
    """The paths and topics among some names. `locations` are those that are aliases of tables."""

    def __init__(self, names: Iterable[str], locations: Collection[str] = ()) -> None:
        self._paths: defaultdict[str, list[str]] = defaultdict(list)
        self._topics: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._fellow_brokers: defaultdict[str, set[str]] = defaultdict(set)
        located = {path: folder_of(path) for path in sorted(locations) if _PATH.match(path)}
        self._locations = {folder: path for path, folder in located.items()}
        addresses = sorted({name for name in names if "://" in name}.union(locations))
        topics = {
            name: topic for name in addresses if name not in located and (topic := _topic(name))
        }
        for brokers, _ in topics.values():
            self._fellow_brokers[brokers[0]].update(brokers)
            for broker in brokers:
                self._fellow_brokers[broker].add(brokers[0])
        self._clusters: dict[str, str] = {}
        for name, (brokers, topic_name) in topics.items():
            self._topics[self._cluster(brokers[0]), topic_name].append(name)
        for path in filter(_PATH.match, addresses):
            self._paths[located.get(path) or self._folder(path)].append(path)
        self._in_order = sorted(self._paths)
        self._datasets: dict[str, str] = {}

    @property
    def paths(self) -> Collection[str]:
        """The folder of each known path."""
        return self._in_order

    def touches(self, path: str) -> bool:
        """Whether any known path is at, above or beneath this one."""
        return bool(_PATH.match(path) and self._around(folder_of(path)))

    def other_datasets(self, name: str) -> list[str]:
        """The datasets above and beneath a path's own. Reading it reads some of their data."""
        folders = self._around(self._folder(name)) if _PATH.match(name) else ()
        return sorted(
            {self.dataset(self._paths[each][0]) for each in folders} - {self.dataset(name)}
        )

    def overlapping(self, name: str) -> list[str]:
        """The name, and the others through which some of its data can be read."""
        if _PATH.match(name):
            folders = self._around(self._folder(name))
            return sorted({name, *(path for each in folders for path in self._paths[each])})
        return sorted({name, *self._same_topic(name)})

    def location_of(self, name: str) -> str | None:
        """The nearest table location at or above the path."""
        if not _PATH.match(name):
            return None
        folder = folder_of(name)
        outwards = (folder, *reversed(list(folders_above(folder))))
        return next(filter(None, map(self._locations.get, outwards)), None)

    def dataset(self, name: str) -> str:
        """The one name for the dataset that holds this address."""
        if not _PATH.match(name):
            spelled = self._same_topic(name) or [name]
            return min(spelled, key=lambda each: (not each.startswith("kafka://"), each))
        if location := self.location_of(name):
            return location
        folder = self._folder(name)
        if folder not in self._datasets:
            holder = self._holder(folder)
            whole = (path for path in self._paths.get(holder, ()) if folder_of(path) == holder)
            self._datasets[folder] = min(whole, key=len, default=holder[:-1])
        return self._datasets[folder]

    def nearest_dataset(self, name: str) -> str:
        """As `dataset`, but a path that no link has belongs to the known folder above it."""
        if _PATH.match(name) and not self.location_of(name):
            folder = self._folder(name)
            known = [
                each for each in (*list(folders_above(folder))[1:], folder) if each in self._paths
            ]
            name = self._paths[known[-1]][0] if known else name
        return self.dataset(name)

    def _holder(self, folder: str) -> str:
        """A lone file is its folder's. Several may be distinct datasets that land in one place."""
        # A job that reads a whole bucket does not make one dataset of all that is in it.
        above = [each for each in list(folders_above(folder))[1:] if each in self._paths]
        is_file = above and _HAS_EXTENSION.search(folder)
        if is_file and folders_within(above[-1], self._in_order, 3) == [above[-1], folder]:
            return above[-1]
        return folder

    def _around(self, folder: str) -> list[str]:
        above = (each for each in folders_above(folder) if each in self._paths)
        return [*above, *folders_within(folder, self._in_order)]

    def _folder(self, path: str) -> str:
        folder = dataset_folder(path)
        # A table may be stored in a folder that looks like a partition.
        return max(folder, folder_of(self.location_of(path) or folder), key=len)

    def _same_topic(self, name: str) -> list[str]:
        brokers, topic = _topic(name) or ([], "")
        clusters = {self._clusters.get(broker, "") for broker in brokers}
        return [other for cluster in clusters for other in self._topics.get((cluster, topic), ())]

    def _cluster(self, broker: str) -> str:
        """Lists of brokers that share one are of one cluster."""

        def fellows(level: set[str]) -> set[str]:
            return {other for each in level for other in self._fellow_brokers[each]}

        def unseen(found: Sequence[set[str]]) -> set[str]:
            return {each for each in found[0] if each not in self._clusters}

        for level in walk([{broker}], fellows, unseen):
            self._clusters.update(dict.fromkeys(level, broker))
        return self._clusters[broker]


def _topic(name: str) -> tuple[list[str], str] | None:
    """The brokers and the topic, if the name may be a topic's."""
    if "://" not in name:
        return None
    bare = _LISTENER.sub("", name)
    found = _BARE_TOPIC.fullmatch(bare) or (_TOPIC.fullmatch(bare) if bare != name else None)
    brokers = re.findall(r"[^,;\s]+", found[1].lower()) if found else []
    return (brokers, found[2]) if found and brokers else None
