package inspect

// Field is a top-level key that the gateway reads or edits. Each must have a role in knownFields.
type Field string

// The fields that other packages name.
const (
	Model            Field = "model"
	Messages         Field = "messages"
	PromptText       Field = "prompt"
	Stream           Field = "stream"
	MaxTokens        Field = "max_tokens"
	CacheSalt        Field = "cache_salt"
	PreviousResponse Field = "previous_response_id"
	RequestID        Field = "request_id"
)

const (
	input                 Field = "input"
	engineArguments       Field = "vllm_xargs"
	maxOutputTokens       Field = "max_output_tokens"
	streamOptions         Field = "stream_options"
	maxCompletionTokens   Field = "max_completion_tokens"
	minTokens             Field = "min_tokens"
	choices               Field = "n"
	stop                  Field = "stop"
	includeStop           Field = "include_stop_str_in_output"
	continueFinalMessage  Field = "continue_final_message"
	addGenerationPrompt   Field = "add_generation_prompt"
	includeReasoning      Field = "include_reasoning"
	toolChoice            Field = "tool_choice"
	responseFormat        Field = "response_format"
	tools                 Field = "tools"
	system                Field = "system"
	images                Field = "images"
	chatTemplate          Field = "chat_template"
	chatTemplateArguments Field = "chat_template_kwargs"
	reasoningEffort       Field = "reasoning_effort"
	addSpecialTokens      Field = "add_special_tokens"
	sessionID             Field = "session_id"
	store                 Field = "store"
	kvTransfer            Field = "kv_transfer_params"
	ecTransfer            Field = "ec_transfer_params"
)

// role says how the gateway treats a field.
type role uint8

const (
	// A setting counts in the request's fingerprint, as every unknown key does.
	// A field that the gateway newly reads must be one, or fingerprints would differ between releases.
	setting role = iota
	// A stateful field is a setting that makes an answer depend on more than its text so far, so that it cannot be resumed.
	stateful
	// A basic field is no setting: it is hashed with the prompt, or not at all.
	basic
	// A privileged field speaks to the engine and not the model, so it is removed from what a client sends.
	privileged
)

// leadingText lists the fields whose text goes before the messages, or beside them, in the order in which they are hashed.
var leadingText = []Field{
	tools, "documents", system, "instructions", "query", "queries", "texts", "inputs", "items", "data_1", "data_2", "text_1", "text_2",
}

// templateSettings lists the fields that shape the rendered prompt, in the order in which they are hashed.
// The tags tell equal values of two fields apart, and are part of the hashes that gateways share.
var templateSettings = []struct {
	tag     uint64
	field   Field
	member  string   // the only one of the field's that counts, if not all do
	formats []Format // nil for all
}{
	{tag: 34, field: chatTemplate},
	{tag: 35, field: chatTemplateArguments},
	{tag: 36, field: reasoningEffort},
	{tag: 37, field: addSpecialTokens},
	{tag: 36, field: "reasoning", member: "effort", formats: []Format{Responses}},
	{tag: 36, field: "output_config", member: "effort", formats: []Format{Anthropic}},
	{tag: 38, field: "thinking", member: "type", formats: []Format{Anthropic}},
	{tag: 39, field: "mm_processor_kwargs"},
	{tag: 40, field: "media_io_kwargs"},
}

type knownField struct {
	field Field
	role  role
}

var knownFields = func() map[string]knownField {
	byKey := map[string]knownField{}
	add := func(r role, fields ...Field) {
		for _, field := range fields {
			byKey[string(field)] = knownField{field, r}
		}
	}
	add(setting, includeReasoning, choices, toolChoice, responseFormat, engineArguments)
	add(setting, images, "reasoning", "output_config", "thinking", "mm_processor_kwargs", "media_io_kwargs")
	add(setting, grammars...)
	add(setting, answerSettings...)
	add(stateful, "functions", "echo", "suffix", "best_of", "use_beam_search", "logprobs", "prompt_logprobs", "return_token_ids",
		"return_prompt_text", "truncate_prompt_tokens", "prompt_embeds")
	add(basic, Model, Messages, PromptText, input, Stream, streamOptions, CacheSalt, PreviousResponse, RequestID, sessionID,
		MaxTokens, maxCompletionTokens, maxOutputTokens, minTokens, stop, includeStop, continueFinalMessage, addGenerationPrompt,
		chatTemplate, chatTemplateArguments, reasoningEffort, addSpecialTokens)
	add(basic, leadingText...)
	add(privileged, "priority", kvTransfer, ecTransfer)
	return byKey
}()
