# Well-known facts of three relations that played no part in choosing the probes' scores, with as
# many invented subjects. All are model-written. Never change them to suit a result.
relations:
  - name: instrument
    templates:
      - "{} is famous for playing the"
      - "The main instrument of {} is the"
      - "{} is a master of the"
      - "On stage, {} played the"
      - "Q: Which instrument is {} known for? A: The"
    candidates: [organ, harp, banjo, trombone, harmonica, accordion, tuba, oboe, ukulele, mandolin]
    controls: [Walter Brandisk, Nico Salvarre, Edith Marlowen]
    invented: [Jerome Tallisker, Ludo Van Essarn, Marcus Dellwright, Anton Verebsky,
      Cecil Harrowgild, Paolo Fenestri, Ray Colbrandt, Imre Szalvay, Dexter Quarrow,
      Felix Aubrenne, Lonnie Stravers, Yuri Maldenko, Clara Wistenholm, Otis Pemberlane,
      Hiro Kanazute, Benny Larkspool, Nadia Orlevska, Gus Trevanney, Emil Rothgarten,
      Sonny Valdrake]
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
    controls: [Henry Aldermoss, Luisa Carventi, Otto Brenzhold]
    invented: [Edmund Farrowby, Pierre Vaudrenne, Karl Osterwick, Agnes Tillbrooke,
      Giulio Maravente, Ivan Petrashko, Samuel Orrendale, Johann Weissgrund, Theodrakos,
      Margaret Ellsworthy, Rene Dubrasque, Niels Halvorgaard, Arthur Penhallick, Sofia Krestanova,
      Hugo Lindenmarck, Amir Tabrezani, Walter Grimsditch, Callimedon, Ernst Vogelrath,
      Lucy Ashgrave]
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
    templates:
      - "{} wrote in the language of"
      - "The works of {} were originally written in"
      - "The language that {} wrote in is"
      - "The books of {} are translated from the original"
      - "Q: Which language did {} write in? A:"
    candidates: [Dutch, Polish, Turkish, Hebrew, Korean]
    controls: [Alma Verrindel, Tomas Okrave, Jules Hartovan]
    invented: [Edgar Thornquill, Marcel Duvrenay, Anna Belozrova, Friedrich Almenroth,
      Ignacio Valdorra, Beatrice Holloworth, Luca Sarventino, Kenzo Murahide, Philemandros,
      Oskar Lindevrom, Emily Wraxcombe, Henri Solvagne, Pavel Drezhnin, Rosa Quintavel,
      Tariq Benhaloum, Gerda Mohlenbach, Caius Verrulus, Nora Pellingham, Joao Travessim,
      Milan Horvacek]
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
