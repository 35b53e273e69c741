# The example of docs/editing.md. The paraphrases and neighbours are model-written.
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
