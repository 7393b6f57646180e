# Fails unless a report of kiln-model reaches `mean` and `least`, and has judged nearly all of its rows.
{ print }
/^[0-9]+ rows in all: of the tuned speed, / { rows = $1; good = $9 >= mean && $14 >= least }
/^[0-9]+ rows are left out/ { untimed = $1 }
END { exit !(good && untimed <= rows / 50) }
