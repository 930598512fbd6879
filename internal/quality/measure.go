package quality

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// sides holds one value for the baseline, one for the baseline's second run, and one for the candidate.
type sides[T any] [3]T

const (
	baselineSide = iota
	controlSide
	candidateSide
)

// group is the prompts of up to one length.
type group struct {
	length int
	own    []prompt // the data set's
	padded int      // how many prompts are built to this length, each with its tasks
}

// trial is what the three sides made of one prompt.
type trial struct {
	prompt, reference []int // The reference is the answer that is forced.
	scores            sides[[]score]
	continued         sides[[]decodedToken] // what each side decodes after the reference

	mu               sync.Mutex               // A trial's tasks run side by side.
	passed           map[string][]sides[bool] // by check
	refused          map[string]error         // by check: why the baseline would not take it
	candidateRefused map[string]error         // by check: why the candidate alone would not
}

// measurer runs trials.
type measurer struct {
	Options
	replicas  sides[replica]
	questions []prompt // for the padded prompts
}

// onEachSide asks the candidate once and the baseline twice, all at the same time.
func onEachSide[T any](m *measurer, ask func(replica) (T, error)) (values sides[T], errs sides[error]) {
	var all sync.WaitGroup
	for side, r := range m.replicas {
		all.Go(func() { values[side], errs[side] = ask(r) })
	}
	all.Wait()
	return values, errs
}

type job func(context.Context) error

// runStage runs jobs, so many at a time, until one fails.
func (m *measurer) runStage(ctx context.Context, name string, atOnce int, jobs []job) error {
	step, finish := m.Progress(name, len(jobs))
	defer finish()
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(atOnce)
	for _, run := range jobs {
		workers.Go(func() error {
			defer step()
			return run(ctx)
		})
	}
	return workers.Wait()
}

// measure runs a group. If a prefill hides a gap that decoding shows, it scores the answers again through the cache.
func (m *measurer) measure(ctx context.Context, g group) (trials []*trial, method Method, err error) {
	var asking, scoring, rescoring []job
	for i := range g.padded + len(g.own) {
		t := &trial{passed: map[string][]sides[bool]{}, refused: map[string]error{}, candidateRefused: map[string]error{}}
		trials, asking = append(trials, t), append(asking, m.questionsOf(t, g, i)...)
		scoring = append(scoring, func(ctx context.Context) error { return m.scoreAlone(ctx, t) })
		rescoring = append(rescoring, func(ctx context.Context) error { return m.scoreByToken(ctx, t) })
	}
	stage := fmt.Sprintf("Prompts of up to %d tokens: ", g.length)
	if err = m.runStage(ctx, stage+"asking", m.Concurrency, asking); err == nil {
		err = m.runStage(ctx, stage+"scoring", 1, scoring)
	}
	if err != nil || !newGaps(trials).hidden() {
		return trials, AtOnce, err
	}
	return trials, ByToken, m.runStage(ctx, stage+"prefill hides the gap, so scoring token by token", m.Concurrency, rescoring)
}

// questionsOf returns the jobs that ask a group's i-th prompt. The padded ones come first, and have tasks on the same filler.
func (m *measurer) questionsOf(t *trial, g group, i int) []job {
	if i >= g.padded {
		return []job{func(ctx context.Context) error { return m.ask(ctx, t, g.own[i-g.padded]) }}
	}
	seed := rand.NewPCG(m.Seed, uint64(g.length)<<32|uint64(i)).Uint64()
	baseline, text := m.replicas[baselineSide], newFiller(seed, g.length, (float64(i)+0.5)/float64(g.padded))
	question := m.questions[i%len(m.questions)].text
	question = strings.ToValidUTF8(question[:min(len(question), g.length/2)], "") // No token is shorter than a byte.
	jobs := []job{func(ctx context.Context) error {
		p, err := text.pad(ctx, baseline, question, chat{}, g.length)
		if err != nil {
			return err
		}
		return m.ask(ctx, t, p)
	}}
	for _, task := range newTasks(text.facts[0]) {
		jobs = append(jobs, func(ctx context.Context) error {
			p, err := text.pad(ctx, baseline, task.question, chat{Tools: task.tools, TemplateValues: json.RawMessage(`{"enable_thinking": false}`)}, g.length)
			if err != nil {
				return t.noteRefusal(task.check, err)
			}
			return m.askTask(ctx, t, task, p.chat)
		})
	}
	return jobs
}

// askTask counts a request that only the candidate refuses as failed, and one that the baseline refuses as not measured.
func (m *measurer) askTask(ctx context.Context, t *trial, task task, c chat) error {
	answers, errs := onEachSide(m, func(r replica) (answer, error) { return r.answer(ctx, c, taskTokens) })
	if err := errs[candidateSide]; err != nil && !isBadRequest(err) {
		return err
	}
	if err := cmp.Or(errs[baselineSide], errs[controlSide]); err != nil {
		return t.noteRefusal(task.check, err)
	}
	if err := errs[candidateSide]; err != nil {
		t.mu.Lock()
		t.candidateRefused[task.check] = err
		t.mu.Unlock()
	}
	t.record(task.check, answers, task.passes)
	return nil
}

// ask draws the reference from the baseline, and checks each side's own answer.
func (m *measurer) ask(ctx context.Context, t *trial, p prompt) (err error) {
	t.prompt = p.tokens
	t.reference, err = m.replicas[baselineSide].sampleAnswer(ctx, p.tokens, m.OutputTokens)
	if err != nil {
		return err
	}
	answers, errs := onEachSide(m, func(r replica) (answer, error) { return r.answer(ctx, p.chat, m.OutputTokens) })
	if answers[baselineSide].Logprobs.Content != nil { // They are its tokens.
		t.record(NoRepeats, answers, func(a answer) bool { return !a.repeats() })
	}
	if len(answers[baselineSide].Message.ToolCalls) > 0 {
		t.record(ToolCalls, answers, func(a answer) bool { return a.callsAreValid(p.Tools) })
	}
	return cmp.Or(errs[:]...)
}

// scoreAlone gives each replica one request at a time. An engine chooses its kernels by the size of a batch, and they round
// differently, so two equal replicas agree only if their batches are equal too.
func (m *measurer) scoreAlone(ctx context.Context, t *trial) error {
	var errs sides[error]
	score := func(side int) {
		t.scores[side], t.continued[side], errs[side] = m.replicas[side].scoreAtOnce(ctx, t.prompt, t.reference)
	}
	var candidate sync.WaitGroup
	candidate.Go(func() { score(candidateSide) })
	score(baselineSide)
	score(controlSide)
	candidate.Wait()
	return cmp.Or(errs[:]...)
}

func (m *measurer) scoreByToken(ctx context.Context, t *trial) error {
	var errs sides[error]
	t.scores, errs = onEachSide(m, func(r replica) ([]score, error) { return r.scoreByToken(ctx, t.prompt, t.reference) })
	return cmp.Or(errs[:]...)
}

func (t *trial) record(check string, answers sides[answer], passes func(answer) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.passed[check] = append(t.passed[check], sides[bool]{passes(answers[baselineSide]), passes(answers[controlSide]), passes(answers[candidateSide])})
}

// noteRefusal keeps the reason why a working baseline refused a check. It returns any other error.
func (t *trial) noteRefusal(check string, err error) error {
	if !isBadRequest(err) {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refused[check] = err
	return nil
}
