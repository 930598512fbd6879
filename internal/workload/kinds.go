package workload

import "time"

// A session emits at least one row, the first at the given time. To that end a shared text takes at most half the
// context, and a question and its answer at most a quarter each.
type session func(start time.Duration)

type kind struct {
	name      string
	blockSize int
	defaults  Options
	sessions  func(*generator) session
}

func kinds() []kind {
	return []kind{
		// With its chat template, a context of 1,900 fits a model whose limit is 2,048.
		{"chat", 64, Options{Requests: 20_000, Rate: 60, MaxContext: 1_900}, chat},
		{"agents", 256, Options{Requests: 8_000, Rate: 4, MaxContext: 120_000}, agents},
		{"tenants", 256, Options{Requests: 10_000, Rate: 12, MaxContext: 32_000}, tenants},
		{"documents", 512, Options{Requests: 4_000, Rate: 2, MaxContext: 120_000}, documents},
	}
}

// chat is people talking to a few assistants: short system prompts, short questions, three turns on average.
func chat(g *generator) session {
	assistant := g.popular(g.texts(8, 200, 0.5), 1)
	return func(at time.Duration) {
		t := assistant()
		for {
			answer := g.length(140, 0.7, g.limit/4)
			if !g.ask(&t, at, g.length(45, 1, g.limit/4), answer) || g.Float64() < 0.3 {
				return
			}
			at += g.pause(answer, 15*time.Second)
		}
	}
}

// agents is tool loops: long tool definitions, then a context that grows by one tool result a turn.
func agents(g *generator) session {
	tools := g.popular(g.texts(6, 7_000, 0.4), 1)
	return func(at time.Duration) {
		t := tools()
		input := g.length(1_500, 0.9, g.limit/4)
		for range g.length(12, 0.7, 80) {
			answer := g.length(130, 0.9, min(4_000, g.limit/4))
			if !g.ask(&t, at, input, answer) {
				return
			}
			at += g.pause(answer, 10*time.Second)
			input = g.length(900, 1.1, g.limit/4)
		}
	}
}

// tenants is single questions under hundreds of long system prompts: more than one replica can cache.
func tenants(g *generator) session {
	tenant := g.popular(g.texts(600, 4_500, 0.5), 0.6)
	return func(at time.Duration) {
		t := tenant()
		t.session = 0
		g.ask(&t, at, g.length(400, 0.9, g.limit/4), g.length(190, 0.7, min(2_000, g.limit/4)))
	}
}

// documents is questions about long texts. Most are read once; a third draw further, independent questions.
func documents(g *generator) session {
	instructions := g.popular(g.texts(4, 700, 0.2), 1)
	return func(at time.Duration) {
		question, answer := min(500, g.limit/8), min(2_000, g.limit/4)
		document := instructions()
		g.grow(&document, g.length(16_000, 0.8, g.limit-document.tokens-question-answer))
		questions := 1
		if g.IntN(3) == 0 {
			questions += g.length(3, 0.6, 20)
		}
		for range questions {
			t, output := g.branch(document), g.length(280, 0.7, answer)
			t.session = document.session
			g.ask(&t, at, g.length(50, 0.7, question), output)
			at += g.pause(output, 40*time.Second)
		}
	}
}
