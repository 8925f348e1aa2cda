"""The tutorial connector with one mistake: a class for each rule, under the rule's name."""

import contextlib
import dataclasses
import json
import logging
import threading
import uuid
from pathlib import Path

from gen.tutorial.hand_off import HandOffConnector


class Broken(HandOffConnector):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self.memory = {}


class LookupIsAnswered(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        return None, False


class LookupIsRepeatable(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        if request.request_id in self.hits:
            self.store.pin(self.pin_of(request.request_id), f"{uuid.uuid4().hex}.pin")
        return super().get_num_new_matched_tokens(request, computed)


class HitIsLoadable(Broken):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        pin = self.store.pin
        self.store.pin = lambda *names: pin(*names) or True


class AsyncNeedsTokens(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        return super().get_num_new_matched_tokens(request, computed)[0], True


class ZeroTokensLoadNothing(Broken):
    def update_state_after_alloc(self, request, blocks, tokens):
        tokens = tokens or self.get_num_new_matched_tokens(request, 0)[0]
        super().update_state_after_alloc(request, blocks, tokens)


class UnusedHitIsReleased(Broken):
    def update_state_after_alloc(self, request, blocks, tokens):
        if not tokens:
            self.hits.pop(request.request_id, None)  # Its pin stays.
        super().update_state_after_alloc(request, blocks, tokens)


class MetadataIsSentOnce(Broken):
    def build_connector_meta(self, scheduler_output):
        plan = super().build_connector_meta(scheduler_output)
        self.plan.loads = [each for each in plan.loads if each.request_id in self.cacheable]
        return plan

    def start_load_kv(self, forward_context, **kwargs):
        plan = self._get_connector_metadata()
        plan.loads = [each for each in plan.loads if each.request_id not in self.loads]
        super().start_load_kv(forward_context, **kwargs)


class ResumeUsesNewBlocks(Broken):
    def update_state_after_alloc(self, request, blocks, tokens):
        first = self.memory.setdefault(request.request_id, blocks.get_block_ids()[0])
        super().update_state_after_alloc(request, blocks, tokens)
        if tokens and self.plan.loads:
            stale = {index: first[index] for index in self.plan.loads[-1].blocks}
            self.plan.loads[-1] = dataclasses.replace(self.plan.loads[-1], blocks=stale)

    def request_finished(self, request, block_ids):
        self.memory.pop(request.request_id, None)
        return super().request_finished(request, block_ids)


class FinishNeedsNoLookup(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        self.memory[request.request_id] = True
        return super().get_num_new_matched_tokens(request, computed)

    def request_finished(self, request, block_ids):
        del self.memory[request.request_id]
        return super().request_finished(request, block_ids)


class FinishForgetsRequest(Broken):
    def request_finished(self, request, block_ids):
        self.hits.pop(request.request_id, None)  # Its pin stays.
        return super().request_finished(request, block_ids)


class LayerWaitsForLoad(Broken):
    def wait_for_layer_load(self, layer_name):
        if ".0." not in layer_name:
            super().wait_for_layer_load(layer_name)


class ReportFollowsIo(Broken):
    def get_transfer_results(self, finished_req_ids):
        started, self.loads = set(self.loads), {}
        results = super().get_transfer_results(finished_req_ids)
        results.finished_recving |= started
        return results


class LoadIsReportedOnce(Broken):
    def get_transfer_results(self, finished_req_ids):
        results = super().get_transfer_results(finished_req_ids)
        earlier, self.memory = self.memory, dict.fromkeys(results.finished_recving)
        results.finished_recving |= earlier.keys()
        return results


class AbortedLoadIsReported(Broken):
    def get_transfer_results(self, finished_req_ids):
        for request_id in finished_req_ids:
            self.loads.pop(request_id, None)
        return super().get_transfer_results(finished_req_ids)


class AbortedLoadIsReceived(Broken):
    def request_finished(self, request, block_ids):
        holds, params = super().request_finished(request, block_ids)
        return holds or not request.num_output_tokens, params

    def get_transfer_results(self, finished_req_ids):
        self.memory |= dict.fromkeys(finished_req_ids & self.loads.keys())
        results = super().get_transfer_results(finished_req_ids)
        for request_id in results.finished_recving & self.memory.keys():
            del self.memory[request_id]
            results.finished_recving.remove(request_id)
            results.finished_sending.add(request_id)
        return results


class FailedLoadIsReported(Broken):
    def get_transfer_results(self, finished_req_ids):
        results = super().get_transfer_results(finished_req_ids)
        results.finished_recving -= results.failed_recving
        return results


class FailureIsFlagged(Broken):
    def load(self, load):
        with contextlib.suppress(OSError):
            super().load(load)


class BadBlocksAreNamed(Broken):
    def get_block_ids_with_load_errors(self):
        super().get_block_ids_with_load_errors()
        return set()


class OneCompletionFrees(Broken):
    def request_finished(self, request, block_ids):
        self.saving.add(request.request_id)
        return super().request_finished(request, block_ids)


class SaveFollowsLayer(Broken):
    def save_kv_layer(self, layer_name, kv_layer, attn_metadata, **_):
        saves = self._get_connector_metadata().saves
        while saves:  # All layers, as soon as the first is done.
            self.save(saves.pop())


class SaveKeepsBlocks(Broken):
    def request_finished(self, request, block_ids):
        self.saving.discard(request.request_id)
        return super().request_finished(request, block_ids)


class PreemptionEndsSaves(Broken):
    def handle_preemptions(self, plan):
        pass


class HeldBlocksAreReported(Broken):
    def get_transfer_results(self, finished_req_ids):
        self.held -= self.saves.keys()  # Only a save that has ended by now gets its report.
        return super().get_transfer_results(finished_req_ids)


class SentOnlyIfHeld(Broken):
    def get_transfer_results(self, finished_req_ids):
        self.held |= finished_req_ids
        return super().get_transfer_results(finished_req_ids)


class HandOffKeepsBlocks(Broken):
    def request_finished(self, request, block_ids):
        holds, params = super().request_finished(request, block_ids)
        return holds and not params, params

    def get_transfer_results(self, finished_req_ids):
        self.memory |= {save.request_id: True for save, _ in self.offers.values()}
        results = super().get_transfer_results(finished_req_ids)
        results.finished_sending = {
            each for each in results.finished_sending if not self.memory.pop(each, False)
        }
        return results


class AbortReleasesPeer(Broken):
    def request_finished(self, request, block_ids):
        self.claim(request)
        return super().request_finished(request, block_ids)


class HoldExpires(Broken):
    def get_transfer_results(self, finished_req_ids):
        self.clock = lambda: 0
        return super().get_transfer_results(finished_req_ids)


# These break no rule in particular.


class NeverHits(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        return 0, False


class LookupGivesANumber(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        return 0


class LookupTakesTooLittle(Broken):
    def get_num_new_matched_tokens(self, request):
        return 0, False


class FinishGivesNothing(Broken):
    def request_finished(self, request, block_ids):
        super().request_finished(request, block_ids)


class Hangs(Broken):
    def wait_for_save(self):
        while True:
            with contextlib.suppress(Exception):
                threading.Event().wait()


class HangsAsItStarts(Broken):
    def register_kv_caches(self, kv_caches):
        threading.Event().wait()


class Raises(Broken):
    def __init__(self, vllm_config, role, kv_cache_config):
        try:
            Path("no-such-socket").read_bytes()
        except OSError:
            raise ConnectionError("the store is not there") from None


class ServerIsDown(Broken):
    def get_num_new_matched_tokens(self, request, computed):
        logging.getLogger(__name__).warning("no answer from %s", "the server")
        return 0, False


class LoadsNothing(Broken):
    def load(self, load):
        self.store.remove(load.file)


class CrashesAsItSaves(Broken):
    def wait_for_save(self):
        try:
            self.memory["layout"]
        except KeyError as error:
            json.loads(str(error))


class LosesItsThread(Broken):
    def start_load_kv(self, forward_context, **kwargs):
        for load in self._get_connector_metadata().loads:
            (thread := threading.Thread(target=self.fetch, args=(load,))).start()
            thread.join()

    def fetch(self, load):
        raise ValueError("no such layout")


class ShutdownRaises(Broken):
    def shutdown(self):
        super().shutdown()
        raise OSError("closed twice")


class ShutdownHangs(Broken):
    def shutdown(self):
        super().shutdown()
        threading.Event().wait()


class FinalizerHangs(Broken):
    may_end = threading.Event()

    def __del__(self):
        if self.memory:
            self.may_end.wait()

    def request_finished(self, request, block_ids):
        self.memory["has served"] = True
        return super().request_finished(request, block_ids)


class HoldsItsBlocks(Broken):
    def request_finished(self, request, block_ids):
        return True, super().request_finished(request, block_ids)[1]

    def get_transfer_results(self, finished_req_ids):
        self.held.clear()
        return super().get_transfer_results(finished_req_ids)


class PolledWithoutMetadata(Broken):
    supports_transfer_polling = True

    def get_transfer_results(self, finished_req_ids):
        self._get_connector_metadata()
        return super().get_transfer_results(finished_req_ids)


class KeepsEveryId(Broken):
    def request_finished(self, request, block_ids):
        self.memory[request.request_id] = None
        return super().request_finished(request, block_ids)
