from docs.tooling import results


def test_new_results_are_added_and_later_ones_replace_only_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "DOCS", tmp_path)
    (page := tmp_path / "page.md").write_text("# Figures\n")
    for name, text in [("map", "slow"), ("map_jobs", "kept"), ("map", r"fast \1")]:
        results.write_results("page.md", name, text)
    shown = [line for line in page.read_text().splitlines() if line and "<!--" not in line]
    assert shown == ["# Figures", r"fast \1", "kept"]
