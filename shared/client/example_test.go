package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/stint-run/stint/shared/client"
	"github.com/stint-run/stint/shared/task"
)

// This runs a task on this computer, which needs the stint program on the PATH, and brings back its output.
func Example() {
	ctx := context.Background()
	c, err := client.New(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	status, err := c.Submit(ctx, task.Spec{Script: "echo $((6 * 7)) >answer", Outputs: []string{"answer"}},
		client.SubmitOptions{})
	if err == nil {
		status, err = c.Wait(ctx, status.ID)
	}
	if err != nil {
		log.Fatal(err)
	}
	dir := filepath.Join(os.TempDir(), status.ID)
	if _, err := c.Pull(ctx, status.ID, dir, client.PullOptions{}); err != nil {
		log.Fatal(err)
	}
	answer, err := os.ReadFile(filepath.Join(dir, "answer"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s", status.State, answer)
	// Output: succeeded: 42
}

func ExampleClient_Logs() {
	ctx := context.Background()
	c, err := client.New(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	status, err := c.Submit(ctx, task.Spec{Script: `echo "hello, $WHO"`, Env: map[string]string{"WHO": "world"}},
		client.SubmitOptions{})
	if err == nil {
		err = c.Logs(ctx, status.ID, os.Stdout, client.LogOptions{Follow: true})
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello, world
}

func ExampleClient_Members() {
	ctx := context.Background()
	c, err := client.New(client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	sweep := task.Spec{Script: `test "$LR" != 10`, Array: &task.Array{Matrix: map[string][]string{"LR": {"0.1", "10"}}}}
	status, err := c.Submit(ctx, sweep, client.SubmitOptions{})
	if err == nil {
		_, err = c.Wait(ctx, status.ID)
	}
	if err != nil {
		log.Fatal(err)
	}
	for member, err := range c.Members(ctx, status.ID) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(*member.ArrayIndex, member.State)
	}
	// Output:
	// 0 succeeded
	// 1 failed
}
