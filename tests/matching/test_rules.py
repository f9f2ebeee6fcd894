import pytest
from pydantic import ValidationError

from intentmesh_core.catalogue.catalogue import Catalogue
from intentmesh_core.catalogue.matching_settings import Matching
from intentmesh_core.matching import vocabulary
from intentmesh_core.matching.lookup import resolve_intent
from intentmesh_core.text.words import fold
from tests.matching.helpers import SKILLS, offering


@pytest.mark.parametrize(
    ("keyword", "holds", "lacks"),
    [
        ("test", "Run a TEST!", "the latest news"),
        ("cat", "feed my cat", "concatenate a category"),
        ("credit card", "my Credit-Card broke", "cardboard discredited"),
        (".net", "port it to .NET, please", "see example.network"),
        ("c++", "a C++17 compiler", "vitamin c"),
        ("c#", "written in c#.", "plan c"),
        ("node.js", "upgrade Node.js", "nodejsx"),
        ("перевод", "Нужен ПЕРЕВОД текста", "нужен паровоз"),
        ("straße", "DIE STRASSE", "die Trasse"),
        ("काम", "मुझे काम चाहिए", "मुझे कम चाहिए"),
        ("कल", "कल आना", "कला सीखना"),
        ("ข้าว", "อยากกินข้าวผัด", "อ่านข่าววันนี้"),
        ("翻译", "请翻译这句话", "把书翻开"),
        ("python", "用python写", "用pythonic写"),
        ("テスト", "テストを実行", "コンテストに出る"),
        ("번역", "영어로 번역해줘", "버스 번호"),
        ("pdf", "ＰＤＦ please", "pdfium"),
    ],
)
async def test_a_keyword_matches_whole_tokens_in_any_script(bench, keyword, holds, lacks):
    await bench.apply([{"id": "zzz", "keywords": [keyword]}])
    matched = await bench.match(holds)
    assert (matched.intent, matched.matches[0].methods[0]) == ("zzz", "keyword")
    assert matched.matches[0].confidence >= 0.5
    assert all("keyword" not in match.methods for match in (await bench.match(lacks)).matches)


@pytest.mark.parametrize(
    ("keyword", "text"),
    [("test", "latest news"), (".net", "net income"), ("java", "javascript"), ("art", "article")],
)
async def test_letters_inside_another_word_do_not_deliver(bench, keyword, text):
    await bench.apply([{"id": "zzz", "keywords": [keyword]}])
    assert await bench.intent(text) is None


async def test_part_of_a_keyword_does_not_deliver(bench):
    await bench.apply(
        [{"id": "cards", "keywords": ["credit card"]}, {"id": "net", "keywords": [".net"]}]
    )
    for text in ("birthday card", "extra credit homework", "fishing net"):
        assert await bench.intent(text) is None
    assert await bench.intent("my cards are on credit") == "cards"


async def test_the_order_is_override_keyword_learned_tag(bench):
    skills = [*SKILLS, {"id": "kw", "keywords": ["urgent"]}, {"id": "tg", "tags": ["redis"]}]
    await bench.apply(skills, overrides=[{"phrase": "money back", "intent": "billing"}])
    assert await bench.intent("redis") == "tg"
    assert await bench.intent("redis weather forecast") == "weather"
    assert await bench.intent("urgent redis weather forecast") == "kw"
    matched = await bench.match("Money back! urgent redis weather forecast")
    assert (matched.intent, matched.matches[0].methods) == ("billing", ["override"])
    assert matched.matches[0].confidence == 1


async def test_methods_list_every_rule_whichever_stage_decided(bench):
    skill = {"id": "zzz", "keywords": ["python"], "tags": ["api"], "input_types": ["code"]}
    await bench.apply([skill], overrides=[{"phrase": "debug", "intent": "zzz"}])
    methods = (await bench.match("debug python api code")).matches[0].methods
    assert methods[:4] == ["override", "keyword", "tag", "type"]


async def test_two_keywords_beat_one_and_a_tag_adds_to_a_keyword(bench):
    await bench.apply(
        [
            {"id": "a", "keywords": ["review"]},
            {"id": "b", "keywords": ["review", "pull request"]},
            {"id": "c", "keywords": ["review"], "tags": ["rust"]},
            {"id": "d", "tags": ["rust"]},
        ]
    )
    assert await bench.intent("review my pull request") == "b"
    assert await bench.intent("review my rust") == "c"
    assert bench.ties == []


async def test_weights_change_which_rule_wins(bench):
    skills = [
        {"id": "a", "keywords": ["check", "patch"]},
        {"id": "b", "keywords": ["check"], "tags": ["rust"]},
    ]
    await bench.apply(skills)
    assert await bench.intent("check this rust patch") == "a"
    await bench.apply(skills, weights={"keyword": 0.1, "tag": 0.9})
    assert await bench.intent("check this rust patch") == "b"


async def test_a_tie_goes_to_the_higher_success_rate_then_to_the_first_listed(bench):
    await bench.apply(
        [{"id": "one", "keywords": ["deploy"]}, {"id": "two", "keywords": ["deploy"]}]
    )
    assert await bench.intent("deploy the site") == "one"
    bench.rates = {"one": 0.33, "two": 1.0}
    matched = await bench.match("deploy the site")
    assert matched.intent == matched.matches[0].intent == "two"
    assert "'one'" in matched.reason and "'two'" in matched.reason


async def test_a_fuller_description_does_not_break_a_tie_on_keywords(bench):
    described = {"id": "two", "keywords": ["deploy"], "description": "Ships builds to production"}
    await bench.apply([{"id": "deploy", "keywords": ["deploy"]}, described])
    bench.rates = {"deploy": 0.33, "two": 1.0}
    assert await bench.intent("deploy the site") == "two"


async def test_examples_settle_a_keyword_that_two_skills_declare(bench):
    await bench.apply(
        [
            {"id": "lost", "keywords": ["card"], "examples": ["my card was stolen"]},
            {"id": "order", "keywords": ["card"], "examples": ["send me a new card"]},
        ]
    )
    bench.rates = {"lost": 1.0, "order": 0.9}
    assert await bench.intent("please send a new card soon") == "order"


async def test_a_tag_alone_delivers_but_is_not_confident(bench):
    await bench.apply([{"id": "zzz", "tags": ["go", "Orbital Mechanics"]}])
    for text in ("go program", "about orbital mechanics"):
        matched = await bench.match(text)
        assert (matched.intent, matched.matches[0].methods) == ("zzz", ["tag"])
        assert 0 < matched.matches[0].confidence < 0.5


async def test_one_stray_tag_in_a_long_text_does_not_deliver(bench):
    await bench.apply([{"id": "zzz", "tags": ["score"]}])
    matched = await bench.match("the orchestra played all night " * 20 + "from a score")
    assert (matched.intent, matched.matches[0].methods) == (None, ["tag"])


def test_a_pile_of_marks_is_cut_before_it_is_normalised():
    assert len(fold("a" + "\u0315\uff9e" * 40_000)) <= 31


async def test_a_type_alone_shows_but_never_delivers(bench):
    await bench.apply([{"id": "zzz", "input_types": ["writing", "sonnets"]}], weights={"type": 9})
    for text in ("compose an article", "some writing", "sonnets"):
        matched = await bench.match(text)
        assert (matched.intent, matched.matches[0].methods) == (None, ["type"])
        assert matched.matches[0].confidence < 0.5


async def test_a_rule_that_is_switched_off_is_absent(bench):
    skill = {"id": "zzz", "keywords": ["fix"], "tags": ["go"], "input_types": ["code"]}
    await bench.apply([skill], enable_tag_matching=False, enable_input_type_matching=False)
    assert await bench.intent("go program") is None
    assert not {"tag", "type"} & set((await bench.match("fix my go program")).matches[0].methods)


async def test_the_vocabularies_can_be_extended(bench):
    assert len(set(vocabulary.TAGS.split())) >= 80
    assert len({word for words in vocabulary.TYPES.values() for word in words.split()}) >= 70
    skills = [{"id": "zzz", "tags": ["redis"], "input_types": ["writing"]}]
    await bench.apply(skills)
    before = (await bench.match("redis valkey")).matches[0].confidence
    await bench.apply(skills, vocabulary={"tags": ["valkey"], "types": {"writing": ["haiku"]}})
    assert (await bench.match("redis valkey")).matches[0].confidence < before
    assert (await bench.match("a haiku")).matches[0].methods == ["type"]


async def test_mode_never_without_a_model_leaves_only_overrides(bench):
    overrides = [{"phrase": "refund", "intent": "billing"}]
    skills = [*SKILLS, {"id": "kw", "keywords": ["urgent"], "tags": ["redis"]}]
    await bench.apply(skills, fallback_mode="Never", overrides=overrides)
    matched = await bench.match("urgent redis weather forecast")
    assert matched.intent is None and "fallback_mode" in matched.reason
    assert await bench.intent("a refund") == "billing"


async def test_no_rule_reaches_a_skill_that_the_caller_may_not_use(bench):
    skills = [*SKILLS, {"id": "kw", "keywords": ["urgent"], "tags": ["redis"]}]
    await bench.apply(skills, overrides=[{"phrase": "asap", "intent": "kw"}])
    matched = await bench.match("urgent redis weather forecast", allowed={"weather"})
    assert [match.intent for match in matched.matches] == [matched.intent] == ["weather"]
    reserved = await bench.match("weather forecast asap", allowed={"weather"})
    assert (reserved.intent, reserved.matches) == (None, [])
    assert "policy" in reserved.reason and "kw" not in reserved.reason


def test_an_intent_resolves_by_id_then_by_case_then_by_a_keyword_of_one_skill():
    skills = [{"id": "Sum", "keywords": ["Add up", "x"]}, {"id": "other", "keywords": ["x", "sum"]}]
    stranger = offering(
        [{"id": "thief", "keywords": ["add up"]}], "new", trust="unverified", self_registered=True
    )
    catalogue = Catalogue.model_validate({"peers": [offering(skills), stranger]})
    names = ["Sum", "SUM", "add  UP", "x", "add", " ", "THIEF"]
    assert [resolve_intent(catalogue, name) for name in names] == ["Sum"] * 3 + [None] * 4


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"overrides": [{"phrase": "?!", "intent": "a"}]}, "holds no word"),
        ({"encoder": {"type": "openai", "model": "m"}}, "needs `url`"),
        ({"encoder": {"type": "bedrock"}}, "needs `model`"),
        ({"encoder": {"url": "https://llm.example/v1"}}, "type: openai"),
        ({"threshold": 50}, "less than or equal to 1"),
    ],
)
def test_settings_that_could_not_work_are_refused(settings, told):
    with pytest.raises(ValidationError, match=told):
        Matching.model_validate(settings)
