"""What lets one head stand wherever several may."""

from typing import Any, Self


class SingleHead:
    """`MultiActions` describes these."""

    names: tuple[str, ...]

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def heads(self) -> tuple[Self]:
        return (self,)

    @property
    def slices(self) -> list[slice]:
        return [slice(0, self.size)]

    @property
    def output_slices(self) -> list[slice]:
        return [slice(0, len(self.names))]

    def with_heads(self, heads: Any) -> Self:
        head: Self = heads[0]
        return head

    def split(self, actions: Any) -> list[Any]:
        return [actions]
