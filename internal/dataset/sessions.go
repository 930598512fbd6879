package dataset

import (
	"cmp"
	"errors"
	"time"
)

// sessions joins the rows of one conversation, by AIPerf's session_id or Bailian's chat_id and parent_chat_id.
type sessions struct {
	last  map[string]lastTurn
	count int
}

type lastTurn struct {
	session, prompt int
	end             time.Duration
}

func newSessions() *sessions { return &sessions{last: map[string]lastTurn{}} }

// join numbers the item's session, and gives it an arrival if it has only a delay.
func (s *sessions) join(r record, item *Item) error {
	var id, parent string
	if r.names("parentchatid") {
		id, parent = r.text("chatid"), r.text("parentchatid")
	} else {
		id = r.text("sessionid")
		parent = id
	}
	last, continues := s.last[parent]
	if item.Arrival == afterDelay {
		delay, err := r.milliseconds("delay")
		if err == nil && !continues {
			err = errors.New("the first row of a session needs a timestamp")
		}
		item.Arrival = last.end + delay
		if err != nil {
			return err
		}
	}
	if id == "" {
		return nil
	}
	if !continues {
		s.count++
	} else if item.Turns != nil || item.Prompt < last.prompt {
		item.Caveats = append(item.Caveats, "a session's later turn lacks the earlier ones, and is sent as it stands")
	}
	item.Session = cmp.Or(last.session, s.count)
	s.last[id] = lastTurn{item.Session, item.Prompt, item.End()}
	return nil
}
