import codecs
import gzip
import itertools
from collections import Counter

import numpy as np
import pytest
from data.genomes import CONTIGS, bgzip, fasta, other_strand, twobit
from torch.utils.data import ConcatDataset, DataLoader

from gputok.data import Records, Windows
from gputok.data.draws import Draws

BED = "chr1\t100\t130\tfirst gene\t0\t+\nchr2\t7\t32\t\t0\t-\nchrM\t323\t333\t.\t0\t.\n"


def intervals(windows):
    return [windows.interval(index) for index in range(len(windows))]


def expected(interval, length):
    window = CONTIGS[interval.contig][interval.start : interval.end].ljust(length, b"N")
    return other_strand(window) if interval.strand == "-" else window


@pytest.mark.parametrize(
    ("edge", "stride", "windows"),
    [
        ("drop", None, "ABCD EFGH"),
        ("shift", None, "ABCD EFGH GHIJ"),
        ("pad", None, "ABCD EFGH IJNN XYNN"),
        ("drop", 3, "ABCD DEFG GHIJ"),
        ("shift", 3, "ABCD DEFG GHIJ"),
        ("pad", 3, "ABCD DEFG GHIJ XYNN"),
        ("shift", 7, "ABCD GHIJ"),
        ("pad", 7, "ABCD HIJN XYNN"),
        ("pad", 10, "ABCD XYNN"),
    ],
)
def test_edges(write, edge, stride, windows):
    path = write("a.fa", ">a\nABCDEFGHIJ\n>b\nXY\n")
    assert list(Windows(path, 4, stride=stride, edge=edge)) == windows.encode().split()


def test_bed_is_half_open_and_honours_the_strand(genome, write):
    windows = Windows(genome, 10, bed=write("a.bed", BED), edge="pad")
    assert intervals(windows) == [
        *[("chr1", start, start + 10, "+") for start in (100, 110, 120)],
        *[("chr2", start, end, "-") for start, end in ((7, 17), (17, 27), (27, 32))],
        ("chrM", 323, 333, "+"),
    ]
    assert list(windows) == [expected(interval, 10) for interval in intervals(windows)]


@pytest.mark.parametrize(
    "content",
    [
        'browser position chr1:1-5\ntrack name="a b"\n# note\n\n' + BED,
        "chrom\tchromStart\tchromEnd\tname\tscore\tstrand\n" + BED,
        "chr\tstart\tend\tstrand\tclass\tfold\nchr1\t100\t130\t+\tx\t1\nchr2\t7\t32\t-\tx\t2\nchrM\t323\t333\t.\tx\t1",
        "chr1  100 130 a 0 + \n chr2\t7 32 b 0 -\nchrM 323 333 c 0 .\nchr1 5 5 d 0 +\n",
        "chr1 100 130\ta\t0\t+\nchr2\t7\t32\tb 0 -\nchrM\t323\t333 c 0 +\n",
        BED.replace("chr1", "1").replace("chrM", "M"),
        BED.replace("100\t130", "100.0\t130.0"),
        BED.replace("\n", "\r\n"),
        BED.replace("\n", "\r"),
        BED.replace("chr2", '"chr2"').replace("-", '"-"'),
        BED.replace("\t", " \t"),
        codecs.BOM_UTF8 + BED.strip().encode(),
        gzip.compress(BED[:20].encode()) + gzip.compress(BED[20:].encode()),
    ],
    ids=range(13),
)
def test_bed_as_people_save_it(genome, write, content):
    clean = Windows(genome, 10, bed=write("clean.bed", BED))
    assert intervals(Windows(genome, 10, bed=write("saved.bed", content))) == intervals(clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#\nChr1\t0\t10\n", "line 2: 'Chr1' is not a contig.*calls it 'chr1'"),
        ("MT\t0\t10\n", "line 1: .*calls it 'chrM'"),
        ("chr1\t0\t10\ntrack9\t0\t10\n", "line 2: 'track9' is not a contig.*has chr1, empty"),
        ("chrM\t0\t334\n", "line 1: .*past the end of 'chrM', which has 333 .*assembly"),
        ("chr1\t20\t10\n", "line 1: the start 20 is after"),
        ("chr1\t-5\t10\n", "line 1: expected"),
        ("chr1\t0\t1e+03\n", "line 1: 1e.03 is in scientific notation.*scipen"),
        ("chr1\t1.000\t2.000\n", "line 1: expected"),
        (f"chr1\t0\t{'9' * 5000}\n", "line 1: expected"),
        ("chr1\tNA\tNA\n", "line 1: expected"),
        ("chr1\t1 200\t1 500\n", "line 1: expected"),
        ("my first contig 0 10\nchr1 0 10\n", "line 1: expected"),
        ("chr1/0/10\n", "line 1: expected"),
        ("chr1\t0\t10\nchr1\t5\n", "line 2: this row has 2 cells.*cut short"),
        ("chr1\t0\t10\tx\t0\tminus\n", "line 1: the strand"),
        (BED.encode("utf-16"), "UTF-16"),
        (gzip.compress(BED.encode())[:-12], "truncated"),
        ("track\n", "no intervals"),
        ("chr1\t0\t9\n", "no window of 10 bases"),
    ],
    ids=range(19),
)
def test_bad_bed(genome, write, content, message):
    with pytest.raises(ValueError, match=rf"bad\.bed.*{message}"):
        Windows(genome, 10, bed=write("bad.bed", content))


@pytest.mark.parametrize("edge", ["drop", "shift", "pad"])
def test_shifts_and_strands_change_with_the_epoch(genome, edge):
    places = intervals(Windows(genome, 50, edge=edge))
    windows = Windows(genome, 50, edge=edge, max_shift=3, reverse_complement=0.25)
    shifts, strands, epochs = Counter(), Counter(), set()
    for epoch in range(8):
        windows.set_epoch(epoch)
        epochs.add(tuple(windows))
        for window, moved, place in zip(windows, intervals(windows), places, strict=True):
            assert window == expected(moved, 50)
            assert 0 <= moved.start < moved.end <= len(CONTIGS[moved.contig])
            assert moved.end - moved.start == 50 or place.end - place.start < 50
            shifts[moved.start - place.start] += 1
            strands[moved.strand] += 1
    assert len(epochs) == 8
    assert sorted(shifts) == list(range(-3, 4))
    assert min(shifts.values()) > 0.1 * shifts.total()
    assert strands["-"] / strands.total() == pytest.approx(0.25, abs=0.05)


def test_flipping_a_minus_interval_gives_the_plus_strand(genome, write):
    windows = Windows(genome, 25, bed=write("a.bed", BED), reverse_complement=1)
    assert list(windows) == [other_strand(CONTIGS["chr1"][100:125]), CONTIGS["chr2"][7:32]]


@pytest.mark.parametrize(
    ("edge", "stride", "limit"), list(itertools.product(["shift", "pad"], [1, 20, 33], [0, 0.35]))
)
def test_windows_of_mostly_n_are_skipped(genome, write, monkeypatch, edge, stride, limit):
    for chunk, bed in (
        (1000, None),
        (130, write("a.bed", "chr2 0 900 . . .\nchr1 7 4000 . . -\nchr1 5 9 . . +\n" * 2)),
    ):
        monkeypatch.setattr("gputok.data.datasets.tiling.CHUNK", chunk)
        settings = {"stride": stride, "edge": edge, "bed": bed}
        every = list(Windows(genome, 20, **settings))
        kept = [window for window in every if window.upper().count(b"N") / 20 <= limit]
        assert 0 < len(kept) < len(every)
        assert list(Windows(genome, 20, max_n_fraction=limit, **settings)) == kept


def test_long_windows_of_short_intervals_are_judged_a_few_at_a_time(genome, write, monkeypatch):
    monkeypatch.setattr("gputok.data.datasets.tiling.CHUNK", 640)
    bed = write("a.bed", "".join(f"chr1 {start} {start + 400}\n" for start in range(0, 4000, 99)))
    kept = [window for window in Windows(genome, 400, bed=bed) if window.upper().count(b"N") <= 12]
    assert list(Windows(genome, 400, bed=bed, stride=1, max_n_fraction=0.03)) == kept


@pytest.mark.parametrize(
    "settings",
    [
        {"length": 0},
        {"length": 2.5},
        {"stride": 0},
        {"edge": "wrap"},
        {"max_shift": -1},
        {"max_n_fraction": 50},
    ],
)
def test_bad_settings_are_named(genome, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Windows(genome, **{"length": 10} | settings)


def test_index_out_of_range(genome):
    windows = Windows(genome, 1000)
    assert windows[-6] == windows[np.int64(0)]
    for index in (6, -7):
        with pytest.raises(IndexError):
            windows[index]


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_read_what_a_serial_read_gets(genome, write, method, workers):
    files = [genome, write("b.gz", bgzip(fasta())), write("c.2bit", twobit())]
    files.append(write("untidy.fa", fasta().replace(b"\n", b"\n\n")))
    parts = [Windows(path, 200, stride=7, reverse_complement=0.5) for path in files]
    dataset = ConcatDataset([*parts, Records([genome] * 50, crop=90, random_crop=True)])
    indices = np.random.default_rng(0).integers(len(dataset), size=3000 * workers).tolist()
    serial = [dataset[index] for index in indices]
    loader = DataLoader(
        dataset, 100, sampler=indices, num_workers=workers, collate_fn=list, multiprocessing_context=method
    )
    assert list(itertools.chain.from_iterable(loader)) == serial


@pytest.mark.parametrize("edge", ["drop", "shift", "pad"])
def test_a_window_moves_by_its_own_draws(genome, write, edge):
    """Saved states rely on this arithmetic."""
    settings = {"bed": write("a.bed", BED), "stride": 5, "edge": edge}
    still = Windows(genome, 8, **settings)
    moved = Windows(genome, 8, max_shift=9, reverse_complement=0.3, **settings)
    moved.set_epoch(4, seed=2)
    draws = Draws(2, 4)
    for index, (contig, start, end, strand) in enumerate(intervals(still)):
        limit, kept = (end, 1) if end - start < 8 else (len(CONTIGS[contig]), 8)
        starts = range(max(start - 9, 0), min(start + 9, limit - kept) + 1)
        first = starts[draws.below("shift", np.array([index]), len(starts)).item()]
        flips = (draws.bits("strand", np.array([index])).item() >> 1) % 2**53 < round(0.3 * 2**53)
        assert moved.interval(index) == (contig, first, min(first + 8, limit), "+-"[(strand == "-") != flips])
        assert moved[index] == moved[np.int8(index - len(moved))] == expected(moved.interval(index), 8)


def test_a_subclass_with_a_length_of_its_own_is_indexed_by_that(genome):
    class FirstThree(Windows):
        def __len__(self):
            return 3

    some, every = FirstThree(genome, 8), Windows(genome, 8)
    assert (some[-1], some.interval(-1)) == (every[2], every.interval(2))
    with pytest.raises(IndexError, match="out of range for 3 samples"):
        some[3]
