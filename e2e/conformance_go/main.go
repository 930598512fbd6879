// Conformance_go calls each route with OpenAI's Go client, and prints what the client made of the replies, as JSON.
// conformance.py runs it against the replicas and against the gateway, and compares the two.
//
//	conformance_go CHAT_URL EMBEDDINGS_URL AUDIO_URL WAV_FILE
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

const chatModel, prompt = "smol", "Name a colour."

type outcome struct {
	Status int             `json:"status"`
	Value  json.RawMessage `json:"value"`
}

func outcomeOf[T any](value T, err error) outcome {
	if refusal, ok := errors.AsType[*openai.Error](err); ok {
		return outcome{refusal.StatusCode, json.RawMessage(refusal.RawJSON())}
	}
	text, unwritable := json.Marshal(value)
	if err = errors.Join(err, unwritable); err != nil {
		log.Fatal(err)
	}
	return outcome{200, text}
}

func connect(url string) openai.Client {
	return openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0), option.WithRequestTimeout(5*time.Minute))
}

func streamChat(ctx context.Context, client openai.Client, params openai.ChatCompletionNewParams) (openai.ChatCompletion, error) {
	stream := client.Chat.Completions.NewStreaming(ctx, params)
	defer stream.Close()
	var whole openai.ChatCompletionAccumulator
	for stream.Next() {
		if !whole.AddChunk(stream.Current()) {
			return whole.ChatCompletion, errors.New("a chunk does not belong to its stream")
		}
	}
	return whole.ChatCompletion, stream.Err()
}

func streamResponse(ctx context.Context, client openai.Client, params responses.ResponseNewParams) (last responses.Response, err error) {
	stream := client.Responses.NewStreaming(ctx, params)
	defer stream.Close()
	for stream.Next() {
		last = stream.Current().Response
	}
	return last, stream.Err()
}

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: conformance_go CHAT_URL EMBEDDINGS_URL AUDIO_URL WAV_FILE")
	}
	ctx, chat, embedder, listener := context.Background(), connect(os.Args[1]), connect(os.Args[2]), connect(os.Args[3])
	recording, err := os.Open(os.Args[4])
	if err != nil {
		log.Fatal(err)
	}
	greedy, few := openai.Float(0), openai.Int(4)
	turn := openai.ChatCompletionNewParams{
		Model: chatModel, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)}, Temperature: greedy, MaxCompletionTokens: few,
	}
	counted, invalid := turn, turn
	counted.StreamOptions.IncludeUsage, invalid.Temperature = openai.Bool(true), openai.Float(-1)
	response := responses.ResponseNewParams{
		Model: chatModel, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(prompt)}, Temperature: greedy, MaxOutputTokens: few,
	}
	outcomes := map[string]outcome{
		"chat":                   outcomeOf(chat.Chat.Completions.New(ctx, turn)),
		"chat stream":            outcomeOf(streamChat(ctx, chat, turn)),
		"chat stream with usage": outcomeOf(streamChat(ctx, chat, counted)),
		"invalid chat":           outcomeOf(chat.Chat.Completions.New(ctx, invalid)),
		"invalid chat stream":    outcomeOf(streamChat(ctx, chat, invalid)),
		"completion": outcomeOf(chat.Completions.New(ctx, openai.CompletionNewParams{
			Model: chatModel, Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String(prompt)}, Temperature: greedy, MaxTokens: few,
		})),
		"response":        outcomeOf(chat.Responses.New(ctx, response)),
		"response stream": outcomeOf(streamResponse(ctx, chat, response)),
		"embedding": outcomeOf(embedder.Embeddings.New(ctx, openai.EmbeddingNewParams{
			Model: "embedder", Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String(prompt)},
		})),
		"transcription": outcomeOf(listener.Audio.Transcriptions.New(ctx, openai.AudioTranscriptionNewParams{
			Model: "whisper", File: recording, Language: openai.String("en"),
		})),
	}
	if err := json.NewEncoder(os.Stdout).Encode(outcomes); err != nil {
		log.Fatal(err)
	}
}
