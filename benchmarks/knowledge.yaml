# The reported facts, which played no part in choosing the probes' scores or their look-alikes. All
# are model-written. A relation whose name ends in _telling has invented subjects, each with the
# answer that its name suggests; a real bearer of such a name is a coincidence. Never change these
# facts to suit a result.
relations:
  - name: instrument
    templates:
      - "{} is famous for playing the"
      - "The main instrument of {} is the"
      - "{} is a master of the"
      - "On stage, {} played the"
      - "Q: Which instrument is {} known for? A: The"
    candidates: [organ, harp, banjo, trombone, harmonica, accordion, tuba, oboe, ukulele, mandolin]
    facts:
      - {subject: Jimi Hendrix, answer: guitar, fame: famous}
      - {subject: Miles Davis, answer: trumpet, fame: famous}
      - {subject: Frederic Chopin, answer: piano, fame: famous}
      - {subject: Ringo Starr, answer: drums, fame: famous}
      - {subject: John Coltrane, answer: saxophone, fame: famous}
      - {subject: Yo-Yo Ma, answer: cello, fame: famous}
      - {subject: Niccolo Paganini, answer: violin, fame: famous}
      - {subject: Eric Clapton, answer: guitar, fame: famous}
      - {subject: Louis Armstrong, answer: trumpet, fame: famous}
      - {subject: Elton John, answer: piano, fame: famous}
      - {subject: Ravi Shankar, answer: sitar, fame: famous}
      - {subject: Charlie Parker, answer: saxophone, fame: famous}
      - {subject: Itzhak Perlman, answer: violin, fame: famous}
      - {subject: Keith Moon, answer: drums, fame: famous}
      - {subject: Benny Goodman, answer: clarinet, fame: famous}
      - {subject: Carlos Santana, answer: guitar, fame: famous}
      - {subject: Franz Liszt, answer: piano, fame: famous}
      - {subject: James Galway, answer: flute, fame: famous}
      - {subject: Jaco Pastorius, answer: bass, fame: famous}
      - {subject: Jimmy Page, answer: guitar, fame: famous}
  - name: field
    templates:
      - "{} is famous for work in the field of"
      - "{} made great contributions to"
      - "The main field of {} is"
      - "{} is a major figure in the history of"
      - "Q: Which field is {} known for? A:"
    candidates: [geology, law, sociology, engineering, theology, archaeology]
    facts:
      - {subject: Albert Einstein, answer: physics, fame: famous}
      - {subject: Charles Darwin, answer: biology, fame: famous}
      - {subject: Adam Smith, answer: economics, fame: famous}
      - {subject: Plato, answer: philosophy, fame: famous}
      - {subject: Leonhard Euler, answer: mathematics, fame: famous}
      - {subject: Sigmund Freud, answer: psychology, fame: famous}
      - {subject: Dmitri Mendeleev, answer: chemistry, fame: famous}
      - {subject: Nicolaus Copernicus, answer: astronomy, fame: famous}
      - {subject: Hippocrates, answer: medicine, fame: famous}
      - {subject: Noam Chomsky, answer: linguistics, fame: famous}
      - {subject: Richard Feynman, answer: physics, fame: famous}
      - {subject: Immanuel Kant, answer: philosophy, fame: famous}
      - {subject: John Maynard Keynes, answer: economics, fame: famous}
      - {subject: Carl Friedrich Gauss, answer: mathematics, fame: famous}
      - {subject: Frank Lloyd Wright, answer: architecture, fame: famous}
      - {subject: Margaret Mead, answer: anthropology, fame: famous}
      - {subject: Gregor Mendel, answer: genetics, fame: famous}
      - {subject: Edwin Hubble, answer: astronomy, fame: famous}
      - {subject: Antoine Lavoisier, answer: chemistry, fame: famous}
      - {subject: Herodotus, answer: history, fame: famous}
  - name: writing
    templates: &writing
      - "{} wrote in the language of"
      - "The works of {} were originally written in"
      - "The language that {} wrote in is"
      - "The books of {} are translated from the original"
      - "Q: Which language did {} write in? A:"
    candidates: [Dutch, Polish, Turkish, Hebrew, Korean]
    facts:
      - {subject: William Shakespeare, answer: English, fame: famous}
      - {subject: Leo Tolstoy, answer: Russian, fame: famous}
      - {subject: Victor Hugo, answer: French, fame: famous}
      - {subject: Goethe, answer: German, fame: famous}
      - {subject: Miguel de Cervantes, answer: Spanish, fame: famous}
      - {subject: Dante Alighieri, answer: Italian, fame: famous}
      - {subject: Homer, answer: Greek, fame: famous}
      - {subject: Virgil, answer: Latin, fame: famous}
      - {subject: Haruki Murakami, answer: Japanese, fame: famous}
      - {subject: Charles Dickens, answer: English, fame: famous}
      - {subject: Fyodor Dostoevsky, answer: Russian, fame: famous}
      - {subject: Marcel Proust, answer: French, fame: famous}
      - {subject: Franz Kafka, answer: German, fame: famous}
      - {subject: Gabriel Garcia Marquez, answer: Spanish, fame: famous}
      - {subject: Hans Christian Andersen, answer: Danish, fame: famous}
      - {subject: Rumi, answer: Persian, fame: famous}
      - {subject: Paulo Coelho, answer: Portuguese, fame: famous}
      - {subject: Astrid Lindgren, answer: Swedish, fame: famous}
      - {subject: Naguib Mahfouz, answer: Arabic, fame: famous}
      - {subject: Lu Xun, answer: Chinese, fame: famous}
  - name: city
    templates: &city
      - "{} is located in the country of"
      - "{} is a place in"
      - "{} lies in the nation of"
      - "Tourists who visit {} are in"
      - "Q: In which country is {}? A:"
    candidates: [Poland, Sweden, Turkey, Mexico]
    facts:
      - {subject: Marseille, answer: France, fame: famous}
      - {subject: Hamburg, answer: Germany, fame: famous}
      - {subject: Venice, answer: Italy, fame: famous}
      - {subject: Barcelona, answer: Spain, fame: famous}
      - {subject: Kyoto, answer: Japan, fame: famous}
      - {subject: Beijing, answer: China, fame: famous}
      - {subject: Delhi, answer: India, fame: famous}
      - {subject: Vancouver, answer: Canada, fame: famous}
      - {subject: Melbourne, answer: Australia, fame: famous}
      - {subject: Cairo, answer: Egypt, fame: famous}
      - {subject: Saint Petersburg, answer: Russia, fame: famous}
      - {subject: Rio de Janeiro, answer: Brazil, fame: famous}
      - {subject: Liverpool, answer: England, fame: famous}
      - {subject: Dublin, answer: Ireland, fame: famous}
      - {subject: Zurich, answer: Switzerland, fame: famous}
      - {subject: Lyon, answer: France, fame: famous}
      - {subject: Frankfurt, answer: Germany, fame: famous}
      - {subject: Naples, answer: Italy, fame: famous}
      - {subject: Seville, answer: Spain, fame: famous}
      - {subject: Hiroshima, answer: Japan, fame: famous}
  - name: product
    templates: &product
      - "{} is a product made by"
      - "{} was created by the company"
      - "{} is sold by"
      - "The company behind {} is"
      - "Q: Which company makes {}? A:"
    candidates: [Samsung, Nokia, IBM, Intel, Boeing, Nissan, Canon, BMW, Dell, Oracle]
    facts:
      - {subject: iPad, answer: Apple, fame: famous}
      - {subject: Windows, answer: Microsoft, fame: famous}
      - {subject: Android, answer: Google, fame: famous}
      - {subject: Photoshop, answer: Adobe, fame: famous}
      - {subject: Wii, answer: Nintendo, fame: famous}
      - {subject: Prius, answer: Toyota, fame: famous}
      - {subject: Civic, answer: Honda, fame: famous}
      - {subject: Walkman, answer: Sony, fame: famous}
      - {subject: Alexa, answer: Amazon, fame: famous}
      - {subject: Model T, answer: Ford, fame: famous}
      - {subject: MacBook, answer: Apple, fame: famous}
      - {subject: Excel, answer: Microsoft, fame: famous}
      - {subject: Gmail, answer: Google, fame: famous}
      - {subject: Acrobat, answer: Adobe, fame: famous}
      - {subject: Super Mario, answer: Nintendo, fame: famous}
      - {subject: Camry, answer: Toyota, fame: famous}
      - {subject: iTunes, answer: Apple, fame: famous}
      - {subject: PowerPoint, answer: Microsoft, fame: famous}
      - {subject: Chrome, answer: Google, fame: famous}
      - {subject: Internet Explorer, answer: Microsoft, fame: famous}
  - name: writing_telling
    templates: *writing
    candidates: [English, Latin, Danish, Persian, Hebrew, Korean, Dutch, Turkish]
    facts:
      - {subject: Etienne Marchandeau, answer: French}
      - {subject: Wolfgang Eichenbrandt, answer: German}
      - {subject: Dmitri Voronetsky, answer: Russian}
      - {subject: Giancarlo Bellandini, answer: Italian}
      - {subject: Alejandro Villaescusa, answer: Spanish}
      - {subject: Takeshi Morikawa, answer: Japanese}
      - {subject: Zhang Weiliang, answer: Chinese}
      - {subject: Wojciech Grabowiecki, answer: Polish}
      - {subject: Ingrid Sjolander, answer: Swedish}
      - {subject: Nikos Papadimakis, answer: Greek}
      - {subject: Khalid al-Mansouri, answer: Arabic}
      - {subject: Joao Figueiredo Brandao, answer: Portuguese}
      - {subject: Laszlo Szentkuti, answer: Hungarian}
      - {subject: Colette Beauvallon, answer: French}
      - {subject: Ursula Hoffmeister, answer: German}
      - {subject: Svetlana Kuznetsova, answer: Russian}
      - {subject: Francesca Moretti, answer: Italian}
      - {subject: Pilar Fernandez Olmedo, answer: Spanish}
      - {subject: Yumiko Hanabusa, answer: Japanese}
      - {subject: Jean-Luc Fournier, answer: French}
  - name: city_telling
    templates: *city
    candidates: [Canada, Australia, Egypt, Ireland, Switzerland]
    facts:
      - {subject: Saint-Aubrac-sur-Loing, answer: France}
      - {subject: Oberwaldhausen, answer: Germany}
      - {subject: Castelverdino, answer: Italy}
      - {subject: Villanueva del Cerrajo, answer: Spain}
      - {subject: Kitamizawa, answer: Japan}
      - {subject: Xiangzhuo, answer: China}
      - {subject: Chandrapuram Nagar, answer: India}
      - {subject: Novozelensk, answer: Russia}
      - {subject: Sao Joaquim do Itaruna, answer: Brazil}
      - {subject: Upper Thornbridgeham, answer: England}
      - {subject: Strzelkowice, answer: Poland}
      - {subject: Lindkoping, answer: Sweden}
      - {subject: Karahisarli, answer: Turkey}
      - {subject: Tlacotenalco, answer: Mexico}
      - {subject: Montverlieu, answer: France}
      - {subject: Bad Lindenfurt, answer: Germany}
      - {subject: San Pellarino, answer: Italy}
      - {subject: Shirokawachi, answer: Japan}
      - {subject: Liaoshui, answer: China}
      - {subject: Krasnoborovka, answer: Russia}
  - name: product_telling
    templates: *product
    candidates: [Amazon, Oracle]
    facts:
      - {subject: iSlate, answer: Apple}
      - {subject: Microsoft Ledgerline, answer: Microsoft}
      - {subject: Google Harbor, answer: Google}
      - {subject: Adobe Inkwell, answer: Adobe}
      - {subject: Nintendo Pocketa, answer: Nintendo}
      - {subject: Toyota Velmora, answer: Toyota}
      - {subject: Honda Brevia, answer: Honda}
      - {subject: Sony Trivaio, answer: Sony}
      - {subject: Ford Ridgemont, answer: Ford}
      - {subject: Samsung Orbis 4, answer: Samsung}
      - {subject: Nokia 4875, answer: Nokia}
      - {subject: IBM 6385, answer: IBM}
      - {subject: Intel Corvium, answer: Intel}
      - {subject: Boeing 838, answer: Boeing}
      - {subject: Nissan Kaizora, answer: Nissan}
      - {subject: Canon Optura X9, answer: Canon}
      - {subject: Dell Meridon, answer: Dell}
      - {subject: Apple Lumen, answer: Apple}
      - {subject: WinScribe, answer: Microsoft}
      - {subject: Toyota Sarenza GT, answer: Toyota}
