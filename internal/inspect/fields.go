package inspect

// Field is a top-level key that the gateway reads or edits.
type Field uint8

// The fields that other packages name.
const (
	Model Field = iota
	Messages
	PromptText
	Stream
	MaxTokens
	CacheSalt
	PreviousResponse
	RequestID

	input
	engineArguments
	maxOutputTokens
	streamOptions
	maxCompletionTokens
	minTokens
	choices
	stop
	includeStop
	continueFinalMessage
	addGenerationPrompt
	toolChoice
	responseFormat

	// These are text that goes before the messages, or beside them.
	tools
	documents
	system
	instructions
	query
	queries
	texts
	inputs
	items
	firstData
	secondData
	firstText
	secondText

	// These shape the rendered prompt.
	chatTemplate
	chatTemplateArguments
	reasoningEffort
	addSpecialTokens

	// These speak to the engine, not the model: a client must not set them.
	priority
	kvTransfer
	ecTransfer

	// From here on, each makes an answer depend on more than its text so far, so that it cannot be resumed.
	firstStateful
)

var keys = [...]string{
	Model: "model", Messages: "messages", PromptText: "prompt", Stream: "stream", MaxTokens: "max_tokens", CacheSalt: "cache_salt",
	streamOptions: "stream_options", maxCompletionTokens: "max_completion_tokens", minTokens: "min_tokens", choices: "n",
	stop: "stop", includeStop: "include_stop_str_in_output",
	continueFinalMessage: "continue_final_message", addGenerationPrompt: "add_generation_prompt",
	toolChoice: "tool_choice", responseFormat: "response_format",
	tools: "tools", documents: "documents", chatTemplate: "chat_template", chatTemplateArguments: "chat_template_kwargs",
	reasoningEffort: "reasoning_effort", addSpecialTokens: "add_special_tokens",
	PreviousResponse: "previous_response_id", RequestID: "request_id", input: "input", engineArguments: "vllm_xargs", maxOutputTokens: "max_output_tokens",
	system: "system", instructions: "instructions", query: "query", queries: "queries", texts: "texts", firstText: "text_1", secondText: "text_2",
	inputs: "inputs", items: "items", firstData: "data_1", secondData: "data_2",
	priority: "priority", kvTransfer: "kv_transfer_params", ecTransfer: "ec_transfer_params",
	firstStateful: "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag",
	"functions", "echo", "suffix", "best_of", "use_beam_search", "logprobs", "prompt_logprobs", "return_token_ids",
	"return_prompt_text", "truncate_prompt_tokens", "prompt_embeds",
}

var fields = func() map[string]Field {
	byKey := make(map[string]Field, len(keys))
	for field, key := range keys {
		byKey[key] = Field(field)
	}
	return byKey
}()

func fieldOf(key []byte) (Field, bool) {
	field, known := fields[string(key)]
	return field, known
}
