"""Which LoRA adapters a rank's requests use, and which it keeps on the GPU and in CPU memory."""

from collections import OrderedDict

from servesim.engine.request import RequestState
from servesim.engine.settings import Adapters


class AdapterSlots:
    """An adapter holds a slot while a running request uses it, and stays until that is needed."""

    def __init__(self, settings: Adapters) -> None:
        self.settings = settings
        self.users: dict[int, int] = {}
        """How many running requests use each adapter that holds a slot."""
        self._on_gpu: OrderedDict[int, None] = OrderedDict()
        self._on_cpu: OrderedDict[int, None] = OrderedDict()

    def needs_slot(self, adapter: int) -> bool:
        return adapter >= 0 or self.settings.base_takes_slot

    def take(self, request: RequestState) -> int:
        """Start a request, and return how long the step waits for its adapter."""
        adapter, settings, wait_ps = request.adapter, self.settings, 0
        if not self.needs_slot(adapter):
            return 0
        self.users[adapter] = self.users.get(adapter, 0) + 1
        if not self._use(self._on_gpu, settings.slots, adapter):
            wait_ps += settings.load_ps
        if not self._use(self._on_cpu, settings.cpu_slots, adapter):
            wait_ps += settings.read_ps
        return wait_ps if adapter >= 0 else 0

    def give_back(self, request: RequestState) -> None:
        adapter = request.adapter
        if not self.needs_slot(adapter):
            return
        self.users[adapter] -= 1
        if not self.users[adapter]:
            del self.users[adapter]
            self._on_gpu.move_to_end(adapter)
            self._on_cpu.move_to_end(adapter)

    def _use(self, kept: OrderedDict[int, None], room: int, adapter: int) -> bool:
        """Whether the adapter was there. If not, it replaces the least recently used idle one."""
        if adapter in kept:
            return True
        if len(kept) == room:
            del kept[next(each for each in kept if each not in self.users)]
        kept[adapter] = None
        return False
