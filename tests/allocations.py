"""What torch's allocator hands out on the CPU during a call."""

import itertools

import torch


def _profile(function):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        function()
    return profile


def bytes_allocated(function):
    return sum(max(event.self_cpu_memory_usage, 0) for event in _profile(function).events())


def peak_allocated(function):
    events = _profile(function).profiler.kineto_results.events()
    events = sorted((e for e in events if e.name() == "[memory]"), key=lambda e: e.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events), default=0)
