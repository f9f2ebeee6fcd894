"""Filler (stop words): grammar, greetings and politeness, which do not help choose a skill.

A large catalogue learns these from its own texts. A small one cannot, so they are listed.
A word that means something in another listed language ("war", "ten", "come") is left out.
"""

from intentmesh_core.text.words import is_unspaced, terms

BY_LANGUAGE = {
    "en": """
        a able about after again all also am an and any anything are as at be because been before
        being but by can cannot could d did didn do does doesn doing don for from get give got had
        has have having he hello help helps her here hey hi him his hmm how i if in into is isn it
        its just kindly know let like ll m may me might mine more much must my myself need no not
        now of oh ok okay on once one or our out please pls re really s shall she should so some
        someone something stuff such sure t tell than thank thanks that the their them then there
        these they thing things this those to too try trying uh um us ve very want was we well were
        what whats when where which who whom why will with wondering would yeah yes you your yours
    """,
    "de": """
        aber als auch auf aus bei bin bitte brauche da danke das dass dem den der des dich die diese
        diesem diesen dieser dieses dir doch du ein eine einem einen einer es etwas für gibt habe
        haben hallo ich ihr im ins ist ja kann kannst können mal mein meine meinem meinen meiner
        mich mir mit möchte nach nein nicht noch oder sie sind um und uns vom von wann warum welche
        wenn wer wie wir wird wo zu zum zur
    """,
    "es": """
        al algo como cómo con cual cuál de del donde dónde el él ella en es esa ese eso esta está
        este esto favor gracias hola la las le lo los mi mis muy necesito para pero por puede puedes
        puedo que qué quiero se si sí su sus te tengo tu un una unas unos y yo
    """,
    "fr": """
        à ai au aux avec bonjour ça ce ces cet cette dans elle est et être il j je l les ma mais
        merci mes moi mon ne nous ou où par pas peux plaît pour pouvez qu quel quelle quels qui quoi
        sont suis sur une veux votre voudrais vous
    """,
    "pt": """
        ao aos é ela ele em essa esse eu isso isto meu meus minha na não nas nos obrigada obrigado
        olá os pode posso preciso qual quero uma você
    """,
    "it": """
        agli alla alle che ci ciao cosa degli dei della delle di e è gli grazie ho mia miei mio nel
        nella non per favore puoi quale questa questo sono sul sulla uno voglio vorrei
    """,
    "nl": """
        aan alsjeblieft bedankt dat deze dit een graag heb het hoe ik jij kun mij mijn naar niet te
        voor wat wil zijn
    """,
    "tr": "ama bana ben benim bir bu için ile lütfen merhaba mı mu mü nasıl nedir şu teşekkürler",
    "pl": "czy dla dziękuję jak jest mnie moje mój nie proszę się w z że",
    "id": "ada adalah aku apa bisa dan dari dengan ingin ini itu ke saya tolong untuk yang",
    "ru": """
        а бы в вы да для же за и из или к как какая какой ли меня мне мои мой можешь можно моя мы на
        не нет ну нужно о от по пожалуйста привет с спасибо ты у хочу что это этот я
    """,
    "ar": """
        أن أنا أريد إلى أو التي الذي شكرا على عن فضلك في كيف لا لي ما مرحبا مع من هذا هذه هل هو هي
    """,
    "hi": """
        आप इस एक और कर करें करो का कि की कृपया के कैसे को क्या धन्यवाद नमस्ते नहीं ने पर मुझे में
        मेरा मेरी मेरे मैं यह से है हैं हो हूँ
    """,
    "sv": "att av det du ett för hej hur inte jag med mig mitt och på snälla tack till vad vill är",
    "vi": "bạn cho của cảm giúp gì hãy không là muốn một này tôi vui và với xin được",
    "el": "για είναι ένα ευχαριστώ θα θέλω και με μια μου να παρακαλώ στο την της τι το του",
    "he": "אני את אתה בבקשה זה לא לי מה עם על רוצה של שלום שלי תודה",
    "th": """
        ครับ ค่ะ คะ ช่วย หน่อย ได้ไหม ฉัน ผม คุณ ที่ ของ และ เป็น ให้ อยาก นี้ อะไร อย่างไร
        สวัสดี ขอบคุณ
    """,
    "zh": """
        的 了 吗 呢 吧 啊 我 你 您 他 她 它 们 是 在 有 和 把 给 请 帮 想 要 这 那 一 个 些 什 么
        怎 样 可 以 能 不 好 谢 下 就 也 都 很
    """,
    "ja": """
        の は が を に で と も へ か ね よ て た す し ま い く だ さ お こ れ そ あ な ん る っ
        う り ち ど ご ざ え ら 私 願 何 教
    """,
    "ko": "은 는 이 가 을 를 에 의 도 요 해 줘 주 세 니 다 합 습 좀 저 나",
}

# Words that descriptions use whatever the skill is about.
GENERAL = """
    action add agent allow answer ask assistant available based best between big build check
    complete create current custom detail different easy fast fetch find full general generate good
    handle information input item large latest list long look make manage multiple new open output
    perform problem process provide put question quick real request result return run service set
    short show simple small source specific start style support system take task tool type use user
    various way work
"""

# English filler that is also a word in another language, and so is no sign of English.
_SHARED = "a also am an as d do he her i in is m me my no of on or s so t to was we will"
_WORDS = " ".join(BY_LANGUAGE.values())
_THAI = BY_LANGUAGE["th"].split()  # unspaced, so a term can straddle two of them
_FILLER = frozenset(terms(" ".join([_WORDS, *(a + b for a in _THAI for b in _THAI)])))
_ENGLISH = frozenset(BY_LANGUAGE["en"].split())
_NOT_ONLY_ENGLISH = frozenset(_SHARED.split())
_CHARACTERS = frozenset(word for word in _WORDS.split() if is_unspaced(word) and len(word) == 1)


def is_filler(term: str) -> bool:
    if term in _FILLER:
        return True
    return not term.isascii() and _CHARACTERS.issuperset(term)


def looks_english(text: str) -> bool:
    """Guess whether a text is English from its filler words, or its letters if it has none."""
    words = terms(text)
    english = [word for word in words if word in _ENGLISH]
    foreign = sum(map(is_filler, words)) - len(english)
    only_english = sum(word not in _NOT_ONLY_ENGLISH for word in english)
    if only_english > foreign and len(english) >= 0.12 * len(words):
        return True
    return not foreign and len(words) < 12 and text.isascii()
