"""A queue of request ids in an array, with None in its unused places."""

Queue = list[int | None]


def append(queue: Queue, r: int) -> None:
    if len(queue):
        queue[len(queue) - queue.count(None)] = r


def prepend(queue: Queue, r: int) -> None:
    for place in reversed(range(1, len(queue))):
        queue[place] = queue[place - 1]
    queue[0] = r


def remove(queue: Queue, r: int) -> None:
    behind = False
    for place in range(len(queue)):
        behind |= queue[place] == r
        if behind:
            queue[place] = queue[place + 1] if place + 1 < len(queue) else None
