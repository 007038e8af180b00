"""Nothing that a program does with the objects, or when, may crash or hang its interpreter."""

import pytest
from disk import files_in
from tiny_models import write_folder

# Without an end, a reply takes many minutes.
PRELUDE = """
import asyncio, gc, os, random, signal, sys, threading, time
import cria
ENDLESS = {"ignore_eos": True}
def load():
    return cria.Model(sys.argv[1], n_threads=1, n_sequences=2, n_ctx=1 << 17, spec_type="none")
def n_threads():
    return len(os.listdir("/proc/self/task"))
def stats_of(model):
    ffi, lib = cria._library.ffi, cria._library.lib
    stats = ffi.new("cria_engine_stats *")
    lib.cria_engine_read_stats(model._engine.handle, stats, ffi.sizeof(stats[0]))
    return stats
def n_running(model):
    stats = stats_of(model)
    return stats.n_running + stats.n_waiting
def wait_for(condition):
    while not condition():
        time.sleep(0.005)
"""


@pytest.fixture(scope="module")
def passes(script, tmp_path_factory):
    folder = write_folder("llama", tmp_path_factory.mktemp("model"), max_position_embeddings=1 << 17)

    def run(text):
        # Freed memory is overwritten, so that a use of it shows.
        done = script(PRELUDE + text + '\nprint("passed")', folder, env={"MALLOC_PERTURB_": "165"})
        return (done.stdout, done.stderr) == (b"passed\n", b"") or pytest.fail(done.stderr.decode())

    return run


def test_objects_close_and_are_collected_in_any_order(passes):
    assert passes("""
before = n_threads()
for seed in range(25):
    rng = random.Random(seed)
    model = load()
    streams = [model.stream("a", grammar='root ::= [a-z]+ "?"', **ENDLESS), model.stream_completion("b", **ENDLESS)]
    things = [model, *streams, *map(iter, streams)]
    model.cycle = things if seed % 2 else None
    del model, streams
    for _ in range(12):
        thing = rng.choice(things)
        try:
            rng.choice([lambda: thing.close(), lambda: next(thing), lambda: thing.chat("a", max_tokens=1), gc.collect,
                        lambda: len(things) > 1 and things.remove(thing)][:5 if rng.random() < 0.3 else 3])()
        except (cria.Error, StopIteration, TypeError, AttributeError):
            pass
    del things, thing
gc.collect()
wait_for(lambda: n_threads() == before)
""")


def test_closing_frees_the_engine_and_fails_those_who_wait(passes):
    assert passes("""
before, failures = n_threads(), []
model = load()
def work(job):
    try:
        while True:
            job()
    except cria.Error as error:
        failures.append(str(error))
jobs = [lambda: model.chat(["a", "b"], **ENDLESS), lambda: list(model.stream("a", **ENDLESS)),
        lambda: model.logits("a b c"), lambda: model.tokenize("a" * 999)]
threads = [threading.Thread(target=work, args=[job]) for job in jobs]
unread = model.stream("c", **ENDLESS)
[thread.start() for thread in threads]
wait_for(lambda: n_running(model) >= 4)
model.close()
[thread.join() for thread in threads]
assert len(failures) == 4 and all("closed" in failure for failure in failures), failures
wait_for(lambda: n_threads() == before)
""")


def test_ctrl_c_a_timeout_and_leaving_a_loop_cancel(passes):
    assert passes("""
model = load()
def interrupt():
    wait_for(lambda: n_running(model) == 2)  # It runs only because the wait releases the GIL.
    os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    model.chat(["a", "b"], **ENDLESS)
except KeyboardInterrupt as error:
    held = error
wait_for(lambda: n_running(model) == 0)

stream = model.stream("a", **ENDLESS)
for delta in stream:
    break
wait_for(lambda: n_running(model) == 0)

async def main():
    for delay in 0, 0.001, 0.05:
        try:
            await asyncio.wait_for(model.achat(["a"] * 50, **ENDLESS), delay)
        except asyncio.TimeoutError as error:
            held = error
    stream = model.stream("a", **ENDLESS)
    async for delta in stream:
        break
    while n_running(model):
        await asyncio.sleep(0.005)
asyncio.run(main())
assert held and len(model.chat("a", max_tokens=2, **ENDLESS).tokens) == 2
""")


def test_a_cancelled_batch_starts_none_of_its_other_prompts(passes):
    assert passes("""
from concurrent.futures import ThreadPoolExecutor
model = load()
async def main():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    task = asyncio.create_task(model.acomplete([[5, index] for index in range(30)], reuse_prefix=False, **ENDLESS))
    while n_running(model) < 30 or stats_of(model).n_prompt_tokens < 4:
        await asyncio.sleep(0.005)
    await asyncio.to_thread(int)  # The one thread has then finished submitting.
    task.cancel()
    await asyncio.wait([task])
asyncio.run(main())
assert stats_of(model).n_prompt_tokens == 4
""")


def test_ctrl_c_at_the_moment_of_submitting_leaves_nothing_running(passes):
    assert passes("""
model = load()
def interrupt(frame, event, argument):
    if frame.f_code.co_filename.startswith(cria.__path__[0]) and n_running(model):
        raise KeyboardInterrupt
    return interrupt
sys.settrace(interrupt)
try:
    model.complete("a", **ENDLESS)
except KeyboardInterrupt as error:
    held = error
wait_for(lambda: n_running(model) == 0)
""")


def test_a_thread_that_outlives_the_main_one_can_load_a_model(passes):
    assert passes("""
def work():
    threading.main_thread().join()
    assert len(load().score("a b c"))
threading.Thread(target=work).start()
""")


def test_the_interpreter_ends_while_requests_run(passes):
    assert passes("""
model = load()
def work():
    try:
        model.chat("a", **ENDLESS)
    except cria.Error:
        pass
threading.Thread(target=work, daemon=True).start()
orphan = iter(load().stream("a", **ENDLESS))
next(orphan)
wait_for(lambda: n_running(model) == 1)
""")


def test_the_interpreter_ends_only_when_the_cache_on_disk_is_written(passes, tmp_path):
    """The folder is locked until after the program's last line."""
    assert passes(f"""
import fcntl
model = cria.Model(sys.argv[1], n_threads=1, n_ctx=256, cache_dir={str(tmp_path)!r})
lock = open({str(tmp_path / "cria-cache/total")!r}, "a")
fcntl.flock(lock, fcntl.LOCK_EX)
model.complete([5] * 150, max_tokens=1)
release = threading.Timer(0.2, lock.close)
release.daemon = True
release.start()
""")
    assert len(files_in(tmp_path)) == 4  # Two pages, and the ends of the prompt and the reply.


def test_a_forked_child_is_told_and_can_load_its_own(passes):
    assert passes("""
import warnings
warnings.simplefilter("ignore")
cria._library.lib.cria_python_keep_log()  # As importing the package again does.
model = load()
stream = model.stream("a", **ENDLESS)
expected = model.score("a b c").tobytes()
if not (child := os.fork()):
    for attempt in (lambda: model.chat("a")), (lambda: list(stream)):
        try:
            attempt()
            os._exit(1)
        except cria.Error as error:
            assert "fork" in str(error)
    assert load().score("a b c").tobytes() == expected
    sys.exit()
assert os.waitpid(child, 0)[1] == 0 and model.score("a b c").tobytes() == expected
""")
