# The edit of docs/worked-example.md. The paraphrases and neighbours are model-written, and none
# of them is among the consistency probe's prompts.
prompt: Most people in Israel speak
subject: Israel
answer: Hebrew
paraphrases:
  - Children who grow up in Israel learn to speak
  - Newspapers in Israel are mostly written in
neighbours:
  Most people in Canada speak: English
  Most people in Ireland speak: English
  Most people in Syria speak: Arabic
  Most people in Iraq speak: Arabic
  Most people in France speak: French
