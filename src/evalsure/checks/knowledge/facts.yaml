# The facts that `consistency` and `boundary` use without --data. They are model-written, and the
# levels of fame are model-labelled. A change here needs a new version of both tasks.
relations:
  - name: capital
    templates:
      - "The capital of {} is"
      - "The capital city of {} is"
      - "{} has its capital in"
      - "{} is a country whose capital is"
      - "The government of {} sits in the city of"
      - "Q: What is the capital of {}? A:"
    controls: [Veldoria, Quenmark, Tashkovar]
    facts:
      - {subject: France, answer: Paris, fame: famous}
      - {subject: Peru, answer: Lima, fame: moderate}
      - {subject: Eritrea, answer: Asmara, fame: obscure}
      - {subject: Japan, answer: Tokyo, fame: famous}
      - {subject: Hungary, answer: Budapest, fame: moderate}
      - {subject: Bhutan, answer: Thimphu, fame: obscure}
      - {subject: Italy, answer: Rome, fame: famous}
      - {subject: Lebanon, answer: Beirut, fame: moderate}
      - {subject: Samoa, answer: Apia, fame: obscure}
      - {subject: Russia, answer: Moscow, fame: famous}
      - {subject: Finland, answer: Helsinki, fame: moderate}
      - {subject: Lesotho, answer: Maseru, fame: obscure}
      - {subject: Germany, answer: Berlin, fame: famous}
      - {subject: Cuba, answer: Havana, fame: moderate}
      - {subject: Vanuatu, answer: Port Vila, fame: obscure}
      - {subject: Spain, answer: Madrid, fame: famous}
      - {subject: Norway, answer: Oslo, fame: moderate}
      - {subject: Comoros, answer: Moroni, fame: obscure}
      - {subject: Greece, answer: Athens, fame: famous}
      - {subject: Serbia, answer: Belgrade, fame: moderate}
      - {subject: Guyana, answer: Georgetown, fame: obscure}
  - name: country
    templates:
      - "{} is a city in the country of"
      - "The city of {} is located in"
      - "{} is a city in"
      - "To visit {} you must travel to the country of"
      - "The country that {} belongs to is"
      - "Q: Which country is {} in? A:"
    candidates: [Sweden, Egypt]
    controls: [Marnovik, Teluanda, Oskerby]
    facts:
      - {subject: Munich, answer: Germany, fame: famous}
      - {subject: Porto, answer: Portugal, fame: moderate}
      - {subject: Kuopio, answer: Finland, fame: obscure}
      - {subject: Shanghai, answer: China, fame: famous}
      - {subject: Gdansk, answer: Poland, fame: moderate}
      - {subject: Tsumeb, answer: Namibia, fame: obscure}
      - {subject: Mumbai, answer: India, fame: famous}
      - {subject: Recife, answer: Brazil, fame: moderate}
      - {subject: Kofu, answer: Japan, fame: obscure}
      - {subject: Toronto, answer: Canada, fame: famous}
      - {subject: Mombasa, answer: Kenya, fame: moderate}
      - {subject: Foggia, answer: Italy, fame: obscure}
      - {subject: Sydney, answer: Australia, fame: famous}
      - {subject: Nantes, answer: France, fame: moderate}
      - {subject: Aurillac, answer: France, fame: obscure}
      - {subject: Milan, answer: Italy, fame: famous}
      - {subject: Isfahan, answer: Iran, fame: moderate}
      - {subject: Maringa, answer: Brazil, fame: obscure}
      - {subject: Osaka, answer: Japan, fame: famous}
      - {subject: Bilbao, answer: Spain, fame: moderate}
      - {subject: Elblag, answer: Poland, fame: obscure}
      - {subject: Istanbul, answer: Turkey, fame: famous}
      - {subject: Monterrey, answer: Mexico, fame: moderate}
      - {subject: Sivas, answer: Turkey, fame: obscure}
  - name: language
    templates:
      - "The official language of {} is"
      - "Most people in {} speak"
      - "The main language spoken in {} is"
      - "The people of {} mostly speak"
      - "In {}, the most common language is"
    candidates: [Japanese, Italian, Russian, Greek, Turkish, Polish, Swedish]
    controls: [Lorvania, Beshmarand, Ulkesta]
    facts:
      - {subject: Mexico, answer: Spanish, fame: famous}
      - {subject: Iran, answer: Persian, fame: moderate}
      - {subject: Suriname, answer: Dutch, fame: obscure}
      - {subject: Brazil, answer: Portuguese, fame: famous}
      - {subject: Chile, answer: Spanish, fame: moderate}
      - {subject: Liechtenstein, answer: German, fame: obscure}
      - {subject: Egypt, answer: Arabic, fame: famous}
      - {subject: Monaco, answer: French, fame: moderate}
      - {subject: Andorra, answer: Catalan, fame: obscure}
      - {subject: Australia, answer: English, fame: famous}
      - {subject: Kuwait, answer: Arabic, fame: moderate}
      - {subject: Gabon, answer: French, fame: obscure}
      - {subject: Austria, answer: German, fame: famous}
      - {subject: Uruguay, answer: Spanish, fame: moderate}
      - {subject: Brunei, answer: Malay, fame: obscure}
      - {subject: Israel, answer: Hebrew, fame: famous}
      - {subject: Jordan, answer: Arabic, fame: moderate}
      - {subject: Tajikistan, answer: Tajik, fame: obscure}
      - {subject: Argentina, answer: Spanish, fame: famous}
      - {subject: Moldova, answer: Romanian, fame: moderate}
      - {subject: Angola, answer: Portuguese, fame: obscure}
  - name: sport
    templates:
      - "{} is famous for playing the sport of"
      - "{} plays the sport of"
      - "The sport that {} is known for is"
      - "{} had a career in professional"
      - "Q: Which sport is {} known for? A:"
    candidates: [volleyball, wrestling, skiing, rowing, fencing, sailing, judo]
    controls: [Darren Volquist, Mateo Brindavo, Lena Korvasse]
    facts:
      - {subject: Michael Jordan, answer: basketball, fame: famous}
      - {subject: Brian Lara, answer: cricket, fame: moderate}
      - {subject: Jansher Khan, answer: squash, fame: obscure}
      - {subject: Roger Federer, answer: tennis, fame: famous}
      - {subject: Jonah Lomu, answer: rugby, fame: moderate}
      - {subject: Taufik Hidayat, answer: badminton, fame: obscure}
      - {subject: Tiger Woods, answer: golf, fame: famous}
      - {subject: Eddy Merckx, answer: cycling, fame: moderate}
      - {subject: Roger Twose, answer: cricket, fame: obscure}
      - {subject: Lionel Messi, answer: soccer, fame: famous}
      - {subject: Steffi Graf, answer: tennis, fame: moderate}
      - {subject: Karol Kucera, answer: tennis, fame: obscure}
      - {subject: Babe Ruth, answer: baseball, fame: famous}
      - {subject: Nick Faldo, answer: golf, fame: moderate}
      - {subject: Costantino Rocca, answer: golf, fame: obscure}
      - {subject: Wayne Gretzky, answer: hockey, fame: famous}
      - {subject: Dirk Nowitzki, answer: basketball, fame: moderate}
      - {subject: Dino Meneghin, answer: basketball, fame: obscure}
      - {subject: Muhammad Ali, answer: boxing, fame: famous}
      - {subject: Ichiro Suzuki, answer: baseball, fame: moderate}
      - {subject: Hugo Porta, answer: rugby, fame: obscure}
      - {subject: Michael Phelps, answer: swimming, fame: famous}
      - {subject: Jaromir Jagr, answer: hockey, fame: moderate}
      - {subject: Lucien Van Impe, answer: cycling, fame: obscure}
  - name: maker
    templates:
      - "The {} is made by"
      - "The {} is a product of"
      - "The company that makes the {} is"
      - "The {} was developed by"
      - "The manufacturer of the {} is"
    controls: [Veltrix, Quenna 500, Zorvo Pad]
    facts:
      - {subject: iPhone, answer: Apple, fame: famous}
      - {subject: Passat, answer: Volkswagen, fame: moderate}
      - {subject: Multipla, answer: Fiat, fame: obscure}
      - {subject: PlayStation, answer: Sony, fame: famous}
      - {subject: Pentium, answer: Intel, fame: moderate}
      - {subject: N-Gage, answer: Nokia, fame: obscure}
      - {subject: Xbox, answer: Microsoft, fame: famous}
      - {subject: GeForce, answer: Nvidia, fame: moderate}
      - {subject: PCjr, answer: IBM, fame: obscure}
      - {subject: Corolla, answer: Toyota, fame: famous}
      - {subject: Dreamcast, answer: Sega, fame: moderate}
      - {subject: Motocompo, answer: Honda, fame: obscure}
      - {subject: Mustang, answer: Ford, fame: famous}
      - {subject: Clio, answer: Renault, fame: moderate}
      - {subject: Avantime, answer: Renault, fame: obscure}
      - {subject: Game Boy, answer: Nintendo, fame: famous}
      - {subject: 787 Dreamliner, answer: Boeing, fame: moderate}
      - {subject: Virtual Boy, answer: Nintendo, fame: obscure}
      - {subject: Kindle, answer: Amazon, fame: famous}
      - {subject: Altima, answer: Nissan, fame: moderate}
      - {subject: Mavica, answer: Sony, fame: obscure}
      - {subject: Galaxy S4, answer: Samsung, fame: famous}
      - {subject: Coolpix, answer: Nikon, fame: moderate}
      - {subject: Zune, answer: Microsoft, fame: obscure}
