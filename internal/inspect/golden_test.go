package inspect_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/inspect"
)

// Gateways of different releases share these hashes through Valkey, so a value in a golden file must never change.
// hashes.txt is the output of release 483fd58. hashes-v2.txt adds to it, and replaces the two that did not follow vLLM's rendering.
func TestHashesEqualThoseOfEarlierReleases(t *testing.T) {
	want := map[string]string{}
	for _, file := range []string{"hashes.txt", "hashes-v2.txt"} {
		golden, err := os.ReadFile("testdata/" + file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(golden)) {
			name, hashes, _ := strings.Cut(strings.TrimSpace(line), ": ")
			want[name] = hashes
		}
	}
	for _, c := range hashedRequests() {
		if got := hashesOf(t, c); got != want[c.name] {
			t.Errorf("want %s, got\n%s: %s", want[c.name], c.name, got)
		}
		delete(want, c.name)
	}
	for name := range want {
		t.Errorf("no request is named %q", name)
	}
}

type hashedRequest struct {
	name   string
	format inspect.Format
	body   string
}

func hashesOf(t *testing.T, c hashedRequest) string {
	t.Helper()
	r, err := inspect.Parse([]byte(c.body), c.format)
	if c.format == inspect.Form {
		r, err = inspect.ParseForm([]byte(c.body), "multipart/form-data; boundary=b")
	}
	if err != nil {
		t.Fatalf("%s: %v", c.name, err)
	}
	words := []string{fmt.Sprintf("fingerprint %016x conversation %016x blocks", r.Scope("m", r.Value(inspect.CacheSalt)), r.Conversation)}
	for _, block := range r.Blocks {
		words = append(words, fmt.Sprintf("%016x@%d", block.Hash, block.End))
	}
	return strings.Join(words, " ")
}

// members gives each key a value of its own.
func members(keys string) string {
	var all []string
	for key := range strings.FieldsSeq(keys) {
		all = append(all, fmt.Sprintf("%q:%q", key, "the "+key))
	}
	return strings.Join(all, ",")
}

func hashedRequests() []hashedRequest {
	long := strings.Repeat("Ten words make a sentence that fills the long prompt. ", 22)
	const hello = `"messages":[{"role":"user","content":"Hello"}]`
	chat := func(name, more string) hashedRequest {
		return hashedRequest{name, inspect.Chat, `{` + more + `,` + hello + `}`}
	}
	return []hashedRequest{
		chat("chat", `"model":"m"`),
		chat("chat with a salt", `"cache_salt":"pepper"`),
		chat("chat with a template", `"chat_template":"{{ messages }}"`),
		chat("chat with template arguments", `"chat_template_kwargs":{"enable_thinking":false}`),
		chat("chat with a reasoning effort", `"reasoning_effort":"low"`),
		chat("chat with special tokens", `"add_special_tokens":true`),
		chat("chat with every template setting", members("add_special_tokens reasoning_effort chat_template_kwargs chat_template")),
		chat("chat with all leading text", members("text_2 text_1 data_2 data_1 items inputs texts queries query instructions system documents tools")),
		chat("chat with keys that are not hashed", members(`stream stream_options previous_response_id request_id prompt input
			max_tokens max_completion_tokens max_output_tokens min_tokens stop include_stop_str_in_output continue_final_message
			add_generation_prompt priority kv_transfer_params ec_transfer_params seed temperature top_p top_k user metadata session_id`)),
		chat("chat with settings", members(`n tool_choice response_format vllm_xargs structured_outputs guided_json guided_regex
			guided_choice guided_grammar structural_tag functions echo suffix best_of use_beam_search logprobs prompt_logprobs
			return_token_ids return_prompt_text truncate_prompt_tokens prompt_embeds`)),
		chat("chat with keys that the release did not know", members(`prompt_cache_key service_tier store background thinking reasoning
			text include conversation parallel_tool_calls stop_sequences stop_token_ids ignore_eos min_p logit_bias top_logprobs
			frequency_penalty presence_penalty repetition_penalty safety_identifier truncation encoding_format dimensions`)),
		{"chat of several turns", inspect.Chat, `{"messages":[{"role":"system","content":"` + long + `"},
			{"content":"\u4e16界 \"quoted\" \/ \n","role":"user","name":"ann"},
			{"role":"assistant","content":null,"tool_calls":[{"id":"1","type":"function","function":{"name":"look","arguments":"{\"at\":1}"}}]},
			{"role":"assistant"},{"role":"tool","tool_call_id":"1","content":"seen"}],"tools":[{"type":"function","function":{"name":"look"}}]}`},
		{"chat with parts", inspect.Chat, `{"messages":[{"role":"user","content":["bare",{"type":"text","text":"see"},{"refusal":"no"},
			{` + members("image_url image_embeds audio_url input_audio audio_embeds video_url file") + `}]}]}`},
		{"completion", inspect.Completion, `{"prompt":"` + long + `"}`},
		{"completion of token ids", inspect.Completion, `{"prompt":[` + strings.Repeat("1,70000,", 100) + `2]}`},
		{"completion of a list", inspect.Completion, `{"prompt":["short","the longest one","other"]}`},
		{"responses of text", inspect.Responses, `{"instructions":"Be brief.","input":"` + long + `"}`},
		{"responses of items", inspect.Responses, `{"input":[{"role":"user","content":[{"type":"input_text","text":"Hello"}]},
			{"type":"function_call","call_id":"1","name":"look","arguments":"{}"},{"type":"function_call_output","call_id":"1","output":"` + long + `"}]}`},
		{"anthropic", inspect.Anthropic, `{"system":[{"type":"text","text":"Be brief."}],"messages":[
			{"role":"user","content":[{"type":"image","source":{"data":"AAAA"}},{"type":"text","text":"` + long + `","cache_control":{"type":"ephemeral"}}]},
			{"role":"assistant","content":[{"type":"thinking","thinking":"hm"},{"type":"tool_use","id":"1","name":"look","input":{"at":1}}]},
			{"role":"user","content":[{"type":"tool_result","content":"seen"},{"type":"tool_result","content":[{"type":"text","text":"too"}]}]}]}`},
		{"anthropic with settings", inspect.Anthropic, `{"thinking":{"type":"adaptive"},"output_config":{"effort":"low"},` + hello + `}`},
		{"responses with an effort", inspect.Responses, `{"reasoning":{"effort":"low"},"input":"Hello"}`},
		chat("chat with media settings", members("mm_processor_kwargs media_io_kwargs")),
		{"embeddings", inspect.Pooling, `{"input":["short","` + long + `"]}`},
		{"embeddings of messages", inspect.Pooling, `{` + hello + `}`},
		{"rerank", inspect.Pooling, `{"query":"which","documents":["this","that"]}`},
		{"opaque", inspect.Opaque, `{"prompt":"Hello","tools":[{}]}`},
		{"form", inspect.Form, "--b\r\nContent-Disposition: form-data; name=file\r\n\r\n" + long + "\r\n--b--\r\n"},
	}
}
