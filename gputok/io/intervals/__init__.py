"""Places in a genome: the intervals of a BED file, the variants of a VCF, and either from a table."""

from gputok.io.intervals.regions import Regions, read_bed, read_regions

__all__ = ["Regions", "read_bed", "read_regions"]
