"""From files, folders, presets, the Hub and live objects to a `Source`, and from a `Source` to a folder."""

from gputok.loading.alphabets import load_alphabet
from gputok.loading.files.reading import load_file
from gputok.loading.files.saving import save_source
from gputok.loading.live import load_live
from gputok.loading.pretrained import load_pretrained
from gputok.loading.settings import Settings, apply_settings
from gputok.loading.source import Source
from gputok.loading.vocabularies import Vocab, load_vocab

__all__ = [
    "Settings",
    "Source",
    "Vocab",
    "apply_settings",
    "load_alphabet",
    "load_file",
    "load_live",
    "load_pretrained",
    "load_vocab",
    "save_source",
]
