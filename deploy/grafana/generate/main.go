// Command generate writes kvrouter's Grafana dashboards into a directory:
//
//	go run . ../dashboards
package main

import (
	"log"
	"os"
	"path/filepath"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate DIRECTORY")
	}
	for _, b := range boards() {
		text, err := b.json()
		if err == nil {
			err = os.WriteFile(filepath.Join(os.Args[1], b.name+".json"), text, 0o644)
		}
		if err != nil {
			log.Fatalf("%s: %v", b.name, err)
		}
	}
}
