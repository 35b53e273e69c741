# The questions of capitals.csv, each under a heading. They are model-written.
data: capitals.csv
prompt: "### Question\n{{ question }}"
