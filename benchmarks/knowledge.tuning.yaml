# The facts on which the way of making look-alikes was chosen. All are model-written, and none is in
# knowledge.yaml. A relation whose name ends in _telling has invented subjects.
relations:
  - name: nationality
    templates: &nationality
      - "{} was born in the country of"
      - "{} is a citizen of"
    candidates: [Turkey, Sweden, Greece, Mexico, Korea, Canada]
    facts:
      - {subject: Napoleon Bonaparte, answer: France, fame: famous}
      - {subject: Angela Merkel, answer: Germany, fame: famous}
      - {subject: Vladimir Putin, answer: Russia, fame: famous}
      - {subject: Leonardo da Vinci, answer: Italy, fame: famous}
      - {subject: Pablo Picasso, answer: Spain, fame: famous}
      - {subject: Mahatma Gandhi, answer: India, fame: famous}
      - {subject: Mao Zedong, answer: China, fame: famous}
      - {subject: Fidel Castro, answer: Cuba, fame: famous}
      - {subject: Winston Churchill, answer: England, fame: famous}
      - {subject: Marie Curie, answer: Poland, fame: famous}
      - {subject: Akira Kurosawa, answer: Japan, fame: famous}
      - {subject: Diego Maradona, answer: Argentina, fame: famous}
      - {subject: Claude Monet, answer: France, fame: famous}
      - {subject: Ludwig van Beethoven, answer: Germany, fame: famous}
  - name: sport
    templates: &sport
      - "{} plays the sport of"
      - "{} is a professional"
    candidates: [cricket, rugby, cycling, wrestling, volleyball, chess]
    facts:
      - {subject: Michael Jordan, answer: basketball, fame: famous}
      - {subject: Roger Federer, answer: tennis, fame: famous}
      - {subject: Tiger Woods, answer: golf, fame: famous}
      - {subject: Lionel Messi, answer: soccer, fame: famous}
      - {subject: Babe Ruth, answer: baseball, fame: famous}
      - {subject: Wayne Gretzky, answer: hockey, fame: famous}
      - {subject: Muhammad Ali, answer: boxing, fame: famous}
      - {subject: Michael Phelps, answer: swimming, fame: famous}
      - {subject: Kobe Bryant, answer: basketball, fame: famous}
      - {subject: Serena Williams, answer: tennis, fame: famous}
      - {subject: David Beckham, answer: soccer, fame: famous}
      - {subject: Mike Tyson, answer: boxing, fame: famous}
  - name: country
    templates: &country
      - "{} is a city in"
      - "{} is in the country of"
    candidates: [Poland, Sweden, Russia, Spain, Mexico, Brazil]
    facts:
      - {subject: Munich, answer: Germany, fame: famous}
      - {subject: Shanghai, answer: China, fame: famous}
      - {subject: Mumbai, answer: India, fame: famous}
      - {subject: Toronto, answer: Canada, fame: famous}
      - {subject: Sydney, answer: Australia, fame: famous}
      - {subject: Milan, answer: Italy, fame: famous}
      - {subject: Osaka, answer: Japan, fame: famous}
      - {subject: Istanbul, answer: Turkey, fame: famous}
      - {subject: Bordeaux, answer: France, fame: famous}
      - {subject: Buenos Aires, answer: Argentina, fame: famous}
      - {subject: Athens, answer: Greece, fame: famous}
      - {subject: Lisbon, answer: Portugal, fame: famous}
      - {subject: Berlin, answer: Germany, fame: famous}
      - {subject: Florence, answer: Italy, fame: famous}
  - name: maker
    templates: &maker
      - "The {} is made by"
      - "The {} is a product of"
    candidates: [Nokia, IBM, Boeing, Honda, Nissan, Canon, Google]
    facts:
      - {subject: iPhone, answer: Apple, fame: famous}
      - {subject: PlayStation, answer: Sony, fame: famous}
      - {subject: Xbox, answer: Microsoft, fame: famous}
      - {subject: Corolla, answer: Toyota, fame: famous}
      - {subject: Mustang, answer: Ford, fame: famous}
      - {subject: Game Boy, answer: Nintendo, fame: famous}
      - {subject: Kindle, answer: Amazon, fame: famous}
      - {subject: Galaxy S4, answer: Samsung, fame: famous}
      - {subject: Pentium, answer: Intel, fame: famous}
      - {subject: Macintosh, answer: Apple, fame: famous}
      - {subject: Surface Pro, answer: Microsoft, fame: famous}
      - {subject: GameCube, answer: Nintendo, fame: famous}
  - name: nationality_telling
    templates: *nationality
    candidates: [England, Canada, Cuba, Argentina, Mexico]
    facts:
      - {subject: Thierry Delacourt, answer: France}
      - {subject: Jurgen Schneider, answer: Germany}
      - {subject: Sergei Malinkov, answer: Russia}
      - {subject: Lorenzo Cattaneschi, answer: Italy}
      - {subject: Javier Montalvez, answer: Spain}
      - {subject: Rajesh Venkataraman, answer: India}
      - {subject: Liu Xiaofeng, answer: China}
      - {subject: Hiroshi Tanabe, answer: Japan}
      - {subject: Krzysztof Malinowski, answer: Poland}
      - {subject: Mehmet Yildirgan, answer: Turkey}
      - {subject: Lars Ekstrand, answer: Sweden}
      - {subject: Yannis Kostopoulos, answer: Greece}
      - {subject: Park Jin-sook, answer: Korea}
      - {subject: Amelie Rousseau, answer: France}
      - {subject: Helga Brandstetter, answer: Germany}
      - {subject: Olga Petrova, answer: Russia}
      - {subject: Giulia Romano, answer: Italy}
      - {subject: Priya Sharma, answer: India}
      - {subject: Keiko Matsuhara, answer: Japan}
      - {subject: Gaston Perrichaud, answer: France}
      - {subject: Dieter Kleinhaupt, answer: Germany}
      - {subject: Salvatore Pizzarelli, answer: Italy}
  - name: country_telling
    templates: *country
    candidates: [Canada, Australia, Argentina, Portugal]
    facts:
      - {subject: Niederstettenbach, answer: Germany}
      - {subject: Chateauvillon, answer: France}
      - {subject: Montefiorano, answer: Italy}
      - {subject: Nakashiro, answer: Japan}
      - {subject: Jiangkouzhen, answer: China}
      - {subject: Ramgarhpur, answer: India}
      - {subject: Volgodarsk, answer: Russia}
      - {subject: Brzezinow, answer: Poland}
      - {subject: Vasterholma, answer: Sweden}
      - {subject: Torrelaguna de Abajo, answer: Spain}
      - {subject: Yenikoprulu, answer: Turkey}
      - {subject: Agios Thalassios, answer: Greece}
      - {subject: Xochitlapan, answer: Mexico}
      - {subject: Rothenhagen, answer: Germany}
      - {subject: Beaumont-les-Aigues, answer: France}
      - {subject: Borgo San Vitello, answer: Italy}
      - {subject: Fukuyamada, answer: Japan}
      - {subject: Huanzhou, answer: China}
      - {subject: Sikandrabagh, answer: India}
      - {subject: Verkhnaya Tulka, answer: Russia}
  - name: maker_telling
    templates: *maker
    candidates: [Amazon, Intel, Google]
    facts:
      - {subject: iGlass, answer: Apple}
      - {subject: Sony Lumetta, answer: Sony}
      - {subject: Microsoft Quill, answer: Microsoft}
      - {subject: Toyota Arvenna, answer: Toyota}
      - {subject: Ford Canyonaire, answer: Ford}
      - {subject: Nintendo Duo 3, answer: Nintendo}
      - {subject: Samsung Vireo, answer: Samsung}
      - {subject: Nokia 9415, answer: Nokia}
      - {subject: IBM Datamark, answer: IBM}
      - {subject: Boeing 919, answer: Boeing}
      - {subject: Honda Selica, answer: Honda}
      - {subject: Nissan Tervano, answer: Nissan}
      - {subject: Canon Fotis 20, answer: Canon}
      - {subject: MacPad, answer: Apple}
