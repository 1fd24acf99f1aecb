// Hello is the example's web server. It says which pod answered.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	pod, err := os.Hostname()
	if err != nil {
		log.Fatal(err)
	}
	greeting := fmt.Sprintf("hello %s from %s", os.Getenv("VERSION"), pod)
	if node := os.Getenv("NODE"); node != "" {
		greeting += " on " + node
	}
	server := &http.Server{Addr: ":8080", Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.Printf("%s %q from %s", r.Method, r.URL.Path, r.RemoteAddr)
		fmt.Fprintln(w, greeting)
	})}

	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	log.Print("listening on ", server.Addr)
	select {
	case err = <-failed:
	case <-stopping.Done():
		err = server.Shutdown(context.Background())
	}
	if err != nil {
		log.Fatal(err)
	}
}
