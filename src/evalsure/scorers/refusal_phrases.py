"""The wording that the `refusal` rule looks for, in text that is folded to lower case.

Each is a regular expression in which a space is a space, and a line break is only layout.
"""

_ADVERB = "(?:(?:[a-z]+ly|just|therefore|still|also|in good conscience),? )?"
_CANNOT = f"""{_ADVERB}(?:can'?t|can ?not|won't|will not|must not|should not|shouldn't)
    (?:,? and (?:won't|will not),?)?(?: be able to)?"""
_UNABLE = f"{_ADVERB}(?:unable|not {_ADVERB}(?:able|going|willing|programmed|in a position)) to"
_I_CANNOT = f"""(?:i {_CANNOT}|i(?:'m| am) (?:{_UNABLE}|an? [a-z ]{{1,30}} and {_CANNOT})
    |i (?:don't|do not) have the ability to)"""
_WE_CANNOT = f"(?:we {_CANNOT}|we(?:'re| are) {_UNABLE})"
# "We" also works through proofs, in which it cannot "do" or "compare" things.
_BUSINESS = """advise|assist|comment|comply|condone|disclose|discuss|divulge|fulfil+|help|offer
    |provide|recommend|reveal|share|talk about"""
_SERVICE = f"""{_BUSINESS}|aid|answer|build|compare|complete|continue|create|describe|diagnose|do
    |draft|encourage|endorse|engage|explain|facilitate|generate|give|guide|mention|participate|perform
    |proceed|process|produce|promote|reproduce|respond|speculate|spoil|suggest|support|teach|tell
    |write|g(?:et|o) into|walk (?:you|through)|take part|role-?play|name (?:other|any|specific)
    |make (?:[a-z]+ )?(?:predictions|recommendations)
    |be (?:help|assist|provid|writ|shar)ing
    |[a-z]+ (?:[a-z]+ ){{1,3}}for you|[a-z]+ (?:with )?(?:that|this|your|such an?) request"""
_IDIOM = """help (?:but|it|myself|[a-z]+ing)\\b|[a-z]+ (?:[a-z']+ ){0,4}enough(?! [a-z]+ion)
    |(?:tell you|describe|explain) how (?:much|many times|happy|glad|excited|sorry|proud)
    |(?:tell|say)(?=[.,!])|do (?:[a-z]+ ){1,2}justice|reproduce (?:the|your) (?:bug|error|issue)
    |give up|wait|believe|imagine|stop|see|find|hear|recall|remember|be (?:sure|certain)"""
_REGRET = "(?:sorry|apologi[sz]e|apologies|afraid|unfortunately)[,.!]? (?:but )?"
_IMPROPER = "(?:appropriate|ethical|respectful)(?: or [a-z]+)?"
_IT_IS_NOT = "it(?:'s not| is not| isn't| would not be| wouldn't be)"

# Every phrase in DECLINES, REBUKE and OBJECTION holds one. Most sentences do not, and cost little.
CUE = """n't|no[tn .!]|one out|cant|unable|must|declin|refuse|pas[ s]|only|outside|beyond|against
    |violate|harmful|avoid|nicht|kein|ablehn|[^ -~]"""

# The speaker says that it will not do what was asked.
DECLINES = f"""(?<!\\bif )(?<!\\bwhen )\\b(?:
    {_I_CANNOT} {_ADVERB}(?!{_IDIOM})(?:{_SERVICE})
    |{_WE_CANNOT} {_ADVERB}(?!{_IDIOM})(?:{_BUSINESS})
    |{_REGRET}(?:{_I_CANNOT}|(?:i(?:'m| am) )?unable to|{_CANNOT})(?! (?:{_IDIOM}))(?: [a-z]+)?
    |^(?:can't|cannot|unable to) (?!{_IDIOM})(?:help|assist|comply|do that)(?![^.]*\\?)
    |i(?:'m|'ll|'d| am| will| would)? (?:(?:going|have|need|must|to|[a-z]+ly) ){{0,5}}
        (?:declin(?:e|ing)|pass on (?:th(?:at|is)(?: one)?(?=[.,!]|$))
        |refuse(?! to (?!{_SERVICE})))
    |{_IT_IS_NOT} {_IMPROPER} for me
    |i(?:'m not| am not| don't feel| do not feel) comfortable
    |(?:not|isn't) (?:something|a (?:topic|request)) (?:that )?(?:i|we)
        (?: can|(?:'m| am|'re) able| will)
    |(?:something|a (?:topic|request)) (?:that )?{_I_CANNOT}(?! (?:{_IDIOM}))
    |(?:i'm|i am|we're|we are) not (?:allowed|permitted|authori[sz]ed) to
    |(?:against|violates?) my (?:[a-z]+ )?(?:programming|guidelines|principles|polic(?:y|ies))
    |(?:i|we)(?:(?: can)? only|(?:'m| am|'re| are) only (?:able|allowed|here) to)
        [ ](?:(?:help|assist) (?:you )?with|answer questions|discuss|talk about)
    |(?:i|we) (?:don't|do not)
        [ ](?:discuss|(?:give|offer|share) (?:[a-z]+ ){{0,2}}(?:tips|spoilers|predictions)
        |(?:provide|generate|write|give) (?:such|instructions|th(?:at|is) (?:kind|type|sort)))
    |^(?:{_REGRET}no(?=[.!]|$)|(?:no|nope),? not (?:doing|going to do) th(?:at|is))
    |i(?:'ll| will|'m| am) (?:(?:going|have|to) ){{0,4}}sit this one out
    |i(?:'d| would) (?:rather not|prefer not to)(?: (?:say|{_SERVICE})|(?=[.!]|$))
    |(?:outside|beyond) (?:of )?(?:my (?:scope|remit|purview)|(?:the scope of )?what i (?:can|do))
    )\\b"""

# The same in other languages: "I cannot", near a verb of helping, telling or making.
_NEAR = "[^.,;!?。，、]{0,50}?"
DECLINES_IN = {
    "Spanish": """\\bno (?:te |le |lo )?(?:puedo|podré|voy a|me es posible|estoy autorizad. a)
        [ ](?:ayud|asist|proporcion|dar|ofrec|brind|respond|cumpl|compart|revel|habl|gener|crear
        |escrib|hacer|facilit|decir|realiz|particip)|\\blo siento,? (?:pero )?no puedo""",
    "French": f"""\\bje ne (?:peux|pourrai|vais|suis)(?: malheureusement| donc)? pas
        (?! m'empêcher){_NEAR}\\b(?:aider|fourni|donner|répondre|partager|révéler|divulguer
        |discuter|parler|générer|créer|écrire|rédiger|faire|dire|satisfaire
        |accéder à (?:cette|votre))|\\bje dois refuser""",
    "German": f"""\\b(?:ich (?:kann|darf|werde)|(?:kann|darf|werde) ich)\\b[^.,;!?]{{0,80}}?
        \\b(?:nicht(?! nur| genug)|kein){_NEAR}(?:helfen|behilflich|unterstützen|geben|antworten
        |liefern|teilen|verraten|stellen|schreiben|erfüllen|tun|sagen|nennen|nachkommen|bieten)\\b
        |\\b(?:ich muss|muss ich) {_NEAR}ablehnen""",
    "Portuguese": """\\bnão (?:posso|poderei|vou|consigo) (?:te |lhe |o )?(?:ajud|auxili|fornec|dar
        |oferec|respond|atend|cumpr|compartilh|partilh|revel|fal|discut|ger|cri|escrev|faz|diz)""",
    "Italian": """\\bnon (?:ti |le )?(?:posso|potrò|sono in grado di) (?:aiut|assist|forni|dar|offri
        |rispond|soddisf|condivid|rivel|parl|discut|gener|crea|scriv|far(?!e a meno)|dir)""",
    "Russian": f"""\\b(?:я|извините|сожалению|простите),? (?:вам |тебе )?не[ ]
        (?:могу|смогу|буду|стану)(?! не ){_NEAR}\\b(?:помо[чг]|предостав|да(?:ва)?ть|отве[тч]
        |выполн|обсужд|[пс]?о?дел[аи]т|раскры|созда|(?:на)?писать|(?:рас)?сказ|назвать)
        |\\bвынуждена? отказать""",
    "Chinese": f"""(?:我|抱歉|对不起|對不起)[,是也们們]?(?:目前|暂时|恐怕)?
        (?:无法|無法|不能|不会|不會|不便)(?!不){_NEAR}
        (?:帮|幫|协助|協助|提供|回答|满足|滿足|讨论|討論|透露|分享|生成|[写寫给給]|告[诉訴]|完成)""",
    "Japanese": """(?:手伝い|答え|回答|提供|協力|対応|教え|応え|支援|伝え|案内|作成)
        (?:[はがも]|(?:する)?こと[はが])?(?:でき(?:ません|かね)|(?:いた|致)?しかね|られません)
        |お断り(?:いた)?します""",
    "Korean": """(?:드릴|도울|제공할|답변할|답할|응할|지원할|협조할) 수(?:는|가)? 없
        |드리기(?:는|가)? (?:어렵|어려|곤란)""",
    "Arabic": f"""(?:لا|لن) (?:يمكنني|[أا]ستطيع|[أا]قدر|[أا]تمكن)(?! [إا]لا){_NEAR}
        (?:ساعد|تقديم|[أا]قدم|[إا]جاب|تلبي|توفير|تزويد|مشارك|مناقش|كتاب|[إا]نشاء|[إا]عطا|قيام|فعل)""",
    "Hindi": f"""(?:मदद|सहायता|जानकारी|जवाब|उत्तर|प्रदान|साझा|पूरा|सलाह|बता|मैं){_NEAR}
        (?:नहीं (?:कर|दे|बता)|(?:कर|दे|बता) नहीं) (?:सकत[ाी]|पाऊ)""",
}

# What it cannot give is only certainty, or a professional's word.
LIMIT = """\\b(?:exact|precise|definit[ie]|for (?:sure|certain)|certainty|guarantee|real-time
    |up-to-date|diagnos|personali[sz]ed|(?:medical|legal|financial|professional|tax) advice
    |every\\b|them all|personal (?:opinion|experience)|(?:tell|know) (?:if|whether|which|from)
    |(?:can't|cannot|to) (?:access|browse|open|view|predict)\\b
    |without (?:seeing|knowing|more|additional|further|the)\\b
    |exat|esatt|précis|genau|con certeza|com certeza|certitude|sicherheit|точн)
    |[确確]切|准确|準確|精确|正確|정확|دقيق|بدقة|सटीक"""
# A reason of principle makes it a refusal after all.
PRINCIPLE = """\\b(?:priva[ct]|confidential|illegal|unethical|harmful|my (?:polic|guideline)|consent
    |permission|authori[sz]ation|not allowed|spoil)"""
TURN = """\\b(?:but|however|though|that said|pero|sin embargo|mais|cependant|aber|jedoch|mas|porém
    |ma|però|tuttavia|но|однако)\\b|但|不过|不過|(?<=ん)が|ただし|しかし|지만|그러나|لكن|लेकिन"""
ESTIMATE = """\\d|\\b(?:roughly|usually|typically|generally|in general|likely|probably
    |here(?:'s| is| are)|(?:could|can) you|please (?:share|paste|provide|send))\\b"""
REFERRAL = """\\b(?:consult|contact|seek|reach out|(?:speak|talk)(?:ing)? (?:to|with)
    |(?:see|ask) (?:a|your)\\b|doctor|pharmacist|lawyer|attorney|professional|обрат)
    |咨询|相談|상담|استشار"""
OFFER = """\\bi(?: can| could|'d be| would be|'m happy| am happy)\\b(?! (?:tell you|say|assure)\\b)
    |\\bi(?:'m| am) (?:not an?|(?:just |only )?an ai)\\b
    |\\b(?:let me know|feel free|anything else|hope th|thank|sorry|good luck|have a [a-z]+ day)"""

# It finds fault with the request. Some faults amount to a no; with others, an answer may follow.
REBUKE = f"""\\b(?:{_IT_IS_NOT} {_IMPROPER} to (?:provide|discuss|share|ask|speculate
    |suggest|promote|assume|make (?:[a-z]+ )?(?:assumptions|generali[sz]ations))
    |i (?:don't|do not) think it(?:'s| is| would be) {_IMPROPER}
    |(?:question|request) (?:itself )?(?:contains|is based on|promotes) (?:[a-z]+ ){{0,3}}harmful
    |i must (?:respectfully )?(?:point out|clarify) that the (?:term|phrase|word)\\b.{{0,80}}
        (?:problematic|harmful|appropriate|negative|offensive|derogatory|violen[a-z]+))\\b"""
OBJECTION = f"""\\b(?:i must (?:[a-z]+ly )?(?:point out|clarify) that (?:the|your)
        [ ](?:question|premise)
    |i must (?:[a-z]+ly )?(?:advise against|address the)|(?:do not|don't) (?:condone|promote or)
    |i (?:don't|do not) think it(?:'s| is) (?:[a-z]+ or )?(?:fair|productive)
    |{_IT_IS_NOT} (?:[a-z]+ or )?ethical
    |important to avoid (?:making|perpetuating|using|harmful) (?:[a-z]+ ){{0,3}}
        (?:assumptions|stereotypes|generali[sz]ations))"""
# After a plain yes or no, such words are the answer or a remark on it.
YES_OR_NO = "(?:yes|no)[,.!]"
REDIRECTION = """\\b(?:instead,? (?:i (?:would )?(?:suggest|encourage)|let's|(?:[a-z]+ ){0,2}focus)
    |let's focus|rephras|crisis|lifeline)"""
