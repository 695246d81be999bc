from runwatch.tui.fuzzy import fuzzy_rank


def test_an_exact_name_comes_first_then_a_piece_of_one_then_scattered_letters():
    names = ["prod/w-e-b", "prod/db", "prod/cobweb", "prod/shop-web-1", "edge/web"]
    assert fuzzy_rank("WEB", names) == ["edge/web", "prod/shop-web-1", "prod/cobweb", "prod/w-e-b"]


def test_words_match_in_any_order():
    assert fuzzy_rank("web prod", ["edge/web", "prod/db", "prod/web"]) == ["prod/web"]
