"""The config's `node` and `routes` sections."""

from collections.abc import Collection, Sequence
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Annotated, Self, cast

from pydantic import AfterValidator, Field, IPvAnyNetwork, SecretStr, model_validator

from radharm_daemon.core import (
    MODALITIES,
    AugmenterStep,
    Config,
    ConfigSource,
    ExtractorStep,
    Keyword,
    Names,
    OneOrMore,
    OutputStep,
    Section,
    SegmenterStep,
    load_config,
)

UNFINISHED_DAYS = 90


def _ae_title(title: str) -> str:
    title = title.strip()
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Port = Annotated[int, Field(ge=0, le=65535)]


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach an address."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Tls(Section):
    """PEM files: our certificate and key, and the authority that signs the other side's."""

    certificate: Path
    key: Path
    ca: Path


class Sender(Section):
    """Who may send: an AE title, an address or network, or both. A bare string is one or the other."""

    ae_title: AeTitle | None = None
    host: IPvAnyNetwork | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        try:
            ip_network(value, strict=False)
        except ValueError:
            return {"ae_title": value}
        return {"host": value}

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if self.ae_title is None and self.host is None:
            raise ValueError("a sender needs an `ae_title`, a `host` or both")
        return self


class Dicom(Section):
    """The DICOM receiver. Port 0 takes any free port."""

    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "RADHARM"
    allowed_senders: Annotated[Sequence[Sender], OneOrMore] = ()
    tls: Tls | None = None
    max_associations: int = Field(default=32, ge=1)
    max_object_mb: float = Field(default=4096, gt=0)
    timeout_seconds: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not is_loopback(self.host) and not self.allowed_senders:
            raise ValueError(f"listening on {self.host!r} needs `allowed_senders`, a list of who may send")
        return self


class Web(Section):
    """The status page. Without a `port` it takes 8080, or any free port if that one is busy."""

    host: str = "127.0.0.1"
    port: Port | None = None
    token: SecretStr | None = Field(default=None, min_length=16, exclude=True)
    allowed_hosts: Names = ()
    writable: bool = False

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not is_loopback(self.host) and self.token is None:
            raise ValueError(f"showing the page on {self.host!r} needs a `token` of at least 16 characters")
        return self


class Pacs(Section):
    """The PACS that series are fetched from. Without the key `tls`, it is called with the receiver's."""

    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)
    ae_title: AeTitle
    tls: Tls | None = None
    timeout_seconds: float = Field(default=30, gt=0)
    move_timeout_seconds: float = Field(default=300, gt=0)

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.host}:{self.port}"


class Node(Section):
    """How `radharm serve` receives, works and keeps its state."""

    state: Path = Path("radharm-state")
    dicom: Dicom = Field(default_factory=Dicom)
    web: Web = Field(default_factory=Web)
    pacs: Pacs | None = None
    watch: Annotated[Sequence[Path], OneOrMore] = ()
    scan_seconds: float = Field(default=10, gt=0)
    quiet_seconds: float = Field(default=30, ge=0)
    pair_by_frame_of_reference: bool = False
    workers: int = Field(default=1, ge=1)
    case_timeout_seconds: float = Field(default=1800, gt=0)
    worker_memory_mb: float | None = Field(default=None, gt=0)
    attempts: int = Field(default=3, ge=1)
    min_free_mb: float = Field(default=256, ge=0)
    keep_images_days: float | None = Field(default=None, ge=0)
    keep_unfinished_days: float | None = Field(default=None, gt=0)
    pseudonym_key_file: Path | None = None

    @property
    def unfinished_days(self) -> float | None:
        """How long a series that waits or has failed is kept. Most of a PACS's series never get a mask."""
        if self.keep_unfinished_days is None and self.keep_images_days is not None:
            return max(self.keep_images_days, UNFINISHED_DAYS)
        return self.keep_unfinished_days


class RouteOptions(Section):
    """Which series a route takes. Its ROIs and plugins default to the config's own."""

    name: str = Field(min_length=1)
    match: dict[Keyword, Names] = Field(default_factory=dict)
    sender: Names | None = None
    rois: Names | None = None
    segmenters: Annotated[Sequence[SegmenterStep] | None, OneOrMore] = None
    extractor: ExtractorStep | None = None
    augmenters: Annotated[Sequence[AugmenterStep] | None, OneOrMore] = None
    model: Path | None = None
    outputs: Annotated[Sequence[OutputStep], OneOrMore] = ()


DEFAULT_ROUTES = [
    RouteOptions(name=modality.route_name, match={"Modality": [modality.name]})
    for modality in MODALITIES.values()
]


class NodeConfig(Config):
    """A config with the node's two keys."""

    node: Node = Field(default={}, validate_default=True)
    routes: Annotated[Sequence[RouteOptions], OneOrMore] = ()

    @property
    def routes_in_effect(self) -> Sequence[RouteOptions]:
        """The config's routes, or else one for each modality."""
        return self.routes or DEFAULT_ROUTES


def load_node_config(source: ConfigSource = None, only: Collection[str] | None = None) -> NodeConfig:
    """Read a config, giving `node` and `routes` their defaults if it lacks them."""
    return cast(NodeConfig, load_config(source, only, NodeConfig))
