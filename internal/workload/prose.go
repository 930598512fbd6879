package workload

import (
	"cmp"
	"math"
	"math/rand/v2"
	"strings"
)

// Prose renders rows as sentences of common English words. Usual tokenizers make one token of each word and full stop.
type Prose struct {
	Seed uint64 // another seed gives other text throughout, which no cache has seen

	// Scale is the words and full stops written for each token; 0 means 1.
	// To fit a tokenizer, divide a sample's Prompt by the tokens that it counts.
	Scale float64
}

// Text returns the row's prompt; for a chat, it is the content of one user message. Equal block ids give equal text,
// and a block cut short gives its beginning. What no id covers is drawn from index, the row's place in its trace.
func (p Prose) Text(row Row, index int) string {
	const bytesPerWord = 6
	var text strings.Builder
	text.Grow(p.words(row.Prompt) * bytesPerWord)
	done := 0
	for _, id := range row.Blocks {
		end := min(done+row.BlockSize, row.Prompt)
		writeSentences(&text, p.Seed, id, p.words(end)-p.words(done))
		done = end
	}
	writeSentences(&text, ^p.Seed, uint64(index), p.words(row.Prompt)-p.words(done))
	return text.String()
}

func (p Prose) words(tokens int) int { return int(math.Round(float64(tokens) * cmp.Or(p.Scale, 1))) }

func writeSentences(text *strings.Builder, seed, id uint64, words int) {
	const meanSentence = 14
	random := rand.NewPCG(seed, id)
	for sentence := 0; words > 0; words-- {
		n := random.Uint64()
		if sentence > 3 && n>>32%(meanSentence-4) == 0 {
			text.WriteByte('.')
			sentence = 0
			continue
		}
		if text.Len() > 0 {
			text.WriteByte(' ')
		}
		text.WriteString(Word(n))
		sentence++
	}
}

// Word picks a common word, of at most eight lower-case letters, by the low bits of n.
func Word(n uint64) string { return vocabulary[uint32(n)%uint32(len(vocabulary))] }

var vocabulary = strings.Fields(`
	the of and to in is that for it as with was on be by at this from or an are not but have they which one you we all
	the of and to in a a the can has more when will if no out so up into than them only some could time these two may
	then first any now such like our over even most made after also did many before must through back years where much
	way well down should because each just those people how too little state good very make world still own see work
	long here get both between life being under never day same another know while last might great old year off come
	since against go came right used take three house use during without again place around home small found thought
	went say part once general high upon school every does got left number course until always away fact water less
	public put think almost hand enough far took head yet system better set told nothing night end why called find
	look asked later point next city business give group toward young days let room side social given present several
	order second rather face among form often things early white case large need big four within felt along children
	saw best ever least power light thing family interest want members mind country area others done turned open
	river garden window market road paper music table letter story morning winter summer field train bridge island`)
