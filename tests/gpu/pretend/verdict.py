"""What went wrong on the pretend GPUs without raising."""

from gpu.pretend import streams

# Their sources explain why these kernels' races on global memory cannot change a result.
HARMLESS_RACES = {"mark_words_kernel", "strip_gaps_kernel", "settle_tiles_kernel"}


def take_faults(driver):
    """Lets the devices finish, then returns and forgets the faults and races so far."""
    for device in range(streams.DEVICE_COUNT):
        streams.synchronize(device)
    races = [race for race in driver.races if race.memory == "shared" or race.kernel not in HARMLESS_RACES]
    faults = [*dict.fromkeys(streams.faults), *map(str, races)]
    driver.races.clear()
    streams.faults.clear()
    return faults
