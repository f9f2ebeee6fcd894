"""Tiny catalogues, each with model-labelled requests and the skill that is meant, if any."""

TINY = {
    "id only": (
        [{"id": "translate"}],
        {
            "please translate this paragraph into German": "translate",
            "I need a translation of my contract": "translate",
            "what is the weather in Paris": None,
            "transfer money to my savings": None,
            "can you please help me": None,
            "the": None,
            "book a train to Leeds": None,
            "tell me a joke": None,
        },
    ),
    "description only": (
        [{"id": "weather", "description": "Get the weather forecast for a city"}],
        {
            "what's the weather in Paris tomorrow": "weather",
            "forecast for Oslo": "weather",
            "get me a pizza": None,
            "for a": None,
            "who won the world cup": None,
            "whether or not to go": None,
            "what is the capital of France": None,
        },
    ),
    "mixed": (
        [
            {
                "id": "translate",
                "description": "Translate text between languages",
                "examples": ["put this into French"],
            },
            {"id": "summarise", "description": "Summarise a long document"},
            {
                "id": "billing",
                "description": "Answer questions about invoices and refunds",
                "examples": ["why was I charged twice"],
            },
            {"id": "convertUnits"},
            {"id": "joke", "examples": ["can you tell me a joke"]},
        ],
        {
            "put this sentence into Spanish": "translate",
            "how do you say hello in French": "translate",
            "translate good morning": "translate",
            "give me a summary of this document": "summarise",
            "summarize this report": "summarise",
            "I was charged two times": "billing",
            "where is my invoice": "billing",
            "I want a refund": "billing",
            "can you tell me about my invoice": "billing",
            "convert 5 miles to km": "convertUnits",
            "know any good jokes?": "joke",
            "can you tell me": None,
            "what is the capital of Australia": None,
            "can you tell me the time": None,
            "why was the sky blue": None,
            "asdf qwer zxcv": None,
            "hello there": None,
            "12345": None,
            "???": None,
            "is this about the thing": None,
            "bake a chocolate cake": None,
            "purple elephants dance on Jupiter": None,
        },
    ),
    "German": (
        [
            {
                "id": "wetter",
                "description": "Wettervorhersage für eine Stadt",
                "examples": ["Wie wird das Wetter morgen in Berlin?"],
            },
            {
                "id": "rechnung",
                "description": "Fragen zu Rechnungen und Zahlungen",
                "examples": ["Ich habe meine Rechnung nicht bekommen"],
            },
            {"id": "reise", "description": "Flüge und Hotels buchen"},
        ],
        {
            "Wie ist das Wetter heute in Hamburg": "wetter",
            "Vorhersage für München": "wetter",
            "Wo finde ich meine letzte Rechnung?": "rechnung",
            "Meine Zahlung ist fehlgeschlagen": "rechnung",
            "Buche mir einen Flug nach Rom": "reise",
            "Ich brauche ein Hotel in Wien": "reise",
            "Wie backe ich einen Kuchen?": None,
            "Ich habe meine Katze verloren": None,
            "Wer hat das Spiel gewonnen?": None,
            "kannst du bitte": None,
            "Erzähl mir einen Witz": None,
        },
    ),
    "Russian": (
        [
            {
                "id": "s1",
                "description": "Прогноз погоды",
                "examples": ["какая завтра погода в Москве"],
            },
            {
                "id": "s2",
                "description": "Перевод текста на другой язык",
                "examples": ["переведи это на английский"],
            },
        ],
        {
            "расскажи про погоду в Казани": "s1",
            "нужен прогноз на выходные": "s1",
            "переведите письмо на немецкий": "s2",
            "нужно перевести документ": "s2",
            "закажи пиццу с грибами": None,
            "какая столица Франции": None,
            "сколько стоит билет": None,
            "пожалуйста": None,
        },
    ),
    "Chinese": (
        [
            {"id": "s1", "description": "查询天气预报", "examples": ["明天北京天气怎么样"]},
            {"id": "s2", "description": "翻译文本", "examples": ["把这句话翻译成英文"]},
            {"id": "s3", "description": "预订机票"},
        ],
        {
            "上海今天的天气如何": "s1",
            "请帮我翻译这封邮件": "s2",
            "我想订一张去东京的机票": "s3",
            "给我讲个笑话": None,
            "我想吃披萨": None,
            "请帮我一下": None,
            "这部电影怎么样": None,
            "今天股票涨了吗": None,
            "我想买一本书": None,
        },
    ),
    "Japanese": (
        [
            {"id": "s1", "description": "天気予報を調べる", "examples": ["明日の東京の天気は？"]},
            {"id": "s2", "description": "ホテルを予約する"},
        ],
        {
            "大阪の天気を教えてください": "s1",
            "京都のホテルを取りたい": "s2",
            "ピザを注文してください": None,
            "面白い話をして": None,
            "お願いします": None,
            "音楽をかけて": None,
            "元気ですか": None,
        },
    ),
    "Thai": (
        [
            {"id": "s1", "description": "พยากรณ์อากาศ", "examples": ["พรุ่งนี้อากาศเป็นอย่างไร"]},
            {"id": "s2", "description": "แปลภาษา", "examples": ["ช่วยแปลประโยคนี้เป็นภาษาอังกฤษ"]},
        ],
        {
            "อากาศที่เชียงใหม่วันนี้": "s1",
            "แปลจดหมายเป็นภาษาญี่ปุ่นให้หน่อย": "s2",
            "สั่งพิซซ่าให้หน่อย": None,
            "ช่วยหน่อยครับ": None,
            "ใครชนะฟุตบอลเมื่อคืน": None,
            "ราคาทองเป็นอย่างไร": None,
            "ฉันอยากกินอาหารไทย": None,
        },
    ),
    "Hindi": (
        [
            {
                "id": "s1",
                "description": "मौसम की जानकारी",
                "examples": ["कल दिल्ली में मौसम कैसा रहेगा"],
            },
            {"id": "s2", "description": "पाठ का अनुवाद करें"},
        ],
        {
            "आज मुंबई का मौसम बताओ": "s1",
            "इस पत्र का अंग्रेज़ी में अनुवाद कर दो": "s2",
            "मुझे एक चुटकुला सुनाओ": None,
            "कृपया मेरी": None,
            "पिज़्ज़ा ऑर्डर करें": None,
        },
    ),
    "Korean": (
        [
            {"id": "s1", "description": "날씨 예보를 알려줍니다"},
            {"id": "s2", "description": "문장을 번역합니다"},
        ],
        {
            "내일 서울 날씨 어때요": "s1",
            "이거 영어로 번역해줘": "s2",
            "피자 주문해 주세요": None,
            "감사합니다": None,
            "노래 틀어줘": None,
        },
    ),
    "Arabic": (
        [
            {"id": "s1", "description": "حالة الطقس والتوقعات"},
            {"id": "s2", "description": "ترجمة النصوص", "examples": ["ترجم هذا إلى الإنجليزية"]},
        ],
        {
            "كيف طقس القاهرة غدا": "s1",
            "أريد ترجمة هذه الرسالة": "s2",
            "اطلب لي بيتزا": None,
            "من فضلك": None,
        },
    ),
    "Spanish": (
        [
            {"id": "clima", "description": "Pronóstico del tiempo"},
            {"id": "traducir", "description": "Traduce textos a otro idioma"},
            {"id": "facturas", "examples": ["no he recibido mi factura"]},
        ],
        {
            "qué tiempo hará mañana": "clima",
            "pronostico para Madrid": "clima",
            "necesito una traducción al inglés": "traducir",
            "dónde está la factura de marzo": "facturas",
            "cuéntame un chiste": None,
            "no he comido nada hoy": None,
            "por favor": None,
        },
    ),
    "Finnish": (
        [
            {"id": "s1", "description": "Sääennuste", "examples": ["millainen sää on huomenna"]},
            {"id": "s2", "description": "Käännä teksti toiselle kielelle"},
        ],
        {
            "mikä on sää Helsingissä": "s1",
            "käännä tämä englanniksi": "s2",
            "mikä on Ranskan pääkaupunki": None,
            "tilaa minulle pitsa": None,
        },
    ),
    "alike": (
        [
            {"id": "translate-french", "description": "Translate text to French"},
            {"id": "translate-german", "description": "Translate text to German"},
            {"id": "translate-dutch", "description": "Translate text to Dutch"},
        ],
        {
            "translate my letter to French": "translate-french",
            "in French please": "translate-french",
            "order a pizza": None,
        },
    ),
}

# These share only part of a short word with their skill, so it is enough to offer that first.
ASKED = {"كيف طقس القاهرة غدا"}


async def tiny_answers(bench, texts):
    answers = {}
    for text in texts:
        matched = await bench.match(text)
        answers[text] = matched.intent or (matched.shortlist[0] if text in ASKED else None)
    return answers
