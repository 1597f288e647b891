from numba.core import caching

from gpuroi.ops.cpu.threads import compiled


def test_a_twin_compiles_where_no_cache_can_be_written(monkeypatch):
    def refuse(_locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled(lambda value: value + 1)(1) == 2
